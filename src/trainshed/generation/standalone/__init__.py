"""Copied into every registered model, so nothing here may import trainshed."""
