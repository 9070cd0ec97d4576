"""Hyperparameter search: the space, sampling, pruning, scheduling and ranking of trials."""
