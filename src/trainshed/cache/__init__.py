"""The cache under TRAINSHED_HOME: keys (start at keys.py), stored results, locks and garbage collection."""
