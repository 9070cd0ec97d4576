"""The packaged recipes and config groups."""
