"""What makes a function a cached task, and a flow a tracked run: sessions, dry runs, Prefect and display."""
