"""Training with Keras on one device or many. Only workers import this package.

loop.py runs the epochs, step.py makes one update, and objective.py says what a problem supplies.
"""
