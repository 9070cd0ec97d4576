"""Scores and pictures for any classifier."""
