"""The training loops, in keras/ and torch/, and what both use: device plans, batches and checkpoints.

Each framework's training step is in its step.py, and the epochs around it are in its loop.py.
"""
