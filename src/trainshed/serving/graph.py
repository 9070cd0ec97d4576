"""Loads an exported TensorFlow graph."""

import os
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf


def load_graph(folder: Path) -> Any:
    """Load the graph, and set TensorFlow to compute in true float32 and to take GPU memory as it needs it."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Unlike the API, never too late to set.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    with tempfile.TemporaryDirectory() as scratch:
        graph = folder.absolute() / "graph"
        if {"[", "\\"} & set(graph.as_posix()):  # TensorFlow would read the path as a pattern.
            (link := Path(scratch) / "graph").symlink_to(graph)
            graph = link
        return tf.saved_model.load(str(graph))
