"""Training any `torch.nn.Module` over replicas, and a transformers encoder over pipeline stages too.

loop.py runs the epochs, step.py makes one update, and objective.py says what a problem supplies.
"""
