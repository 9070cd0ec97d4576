"""The kinds of problem, one package each. `interface.py` defines what the pipeline needs from them."""
