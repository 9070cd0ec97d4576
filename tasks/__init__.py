"""The tasks, one a file: its cache key and its work. `runtime/` caches, locks and logs them."""
