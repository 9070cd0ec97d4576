"""The kinds of problem, one package each. `interface.py` says what the pipeline asks of them."""
