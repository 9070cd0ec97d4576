"""One file a flow: wiring only."""
