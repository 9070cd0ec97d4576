"""Opens an exported graph. Links copy this into registered models, so it imports nothing from trainshed."""

import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf


def load_graph(folder: Path) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        graph = folder.absolute() / "graph"
        if {"[", "\\"} & set(graph.as_posix()):  # TensorFlow would read the path as a pattern.
            (link := Path(scratch) / "graph").symlink_to(graph)
            graph = link
        return tf.saved_model.load(str(graph))
