"""The Keras loop. Only workers import these modules."""
