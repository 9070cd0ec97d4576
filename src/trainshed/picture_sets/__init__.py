"""Labelled pictures: finding, decoding and storing them, for the classifiers and the generators."""
