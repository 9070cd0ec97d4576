"""Scores and images for any classifier."""
