"""Getting the files that data.source names."""
