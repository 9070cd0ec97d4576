"""Turns a recipe and its overrides into frozen, typed settings. Only this package imports Hydra."""
