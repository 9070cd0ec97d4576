"""Extractive question answering, where the answer is a span of a passage: its settings, steps and encoder."""
