"""The command line: main.py parses the arguments, and the other modules carry out the commands."""
