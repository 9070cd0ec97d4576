"""Image classification: its settings, its steps and its models."""
