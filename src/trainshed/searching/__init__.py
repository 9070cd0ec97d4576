"""A search over settings: its space, its trials, and their ranking."""
