"""Training a transformers encoder with PyTorch, over replicas and pipeline stages.

loop.py runs the epochs, step.py makes one update, and objective.py says what a problem supplies.
"""
