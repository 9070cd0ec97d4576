"""The code that is copied into registered models. It has relative imports only, and needs no trainshed."""
