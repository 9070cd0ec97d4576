"""What makes a function a cached task (task.py) and a flow a tracked run (flow.py, session.py)."""
