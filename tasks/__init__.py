"""The tasks, one per file with its cache key and its work. `runtime/` caches, locks and logs them."""
