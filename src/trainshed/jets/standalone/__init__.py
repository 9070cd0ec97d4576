"""Copied into every registered model, so nothing here imports trainshed."""
