"""One file a task, and the caching that they share."""
