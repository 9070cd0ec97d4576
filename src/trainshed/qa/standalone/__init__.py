"""Copied into each registered model, so nothing here imports trainshed."""
