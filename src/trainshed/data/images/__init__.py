"""Finds, labels and decodes a source's images, for classifiers and generators."""
