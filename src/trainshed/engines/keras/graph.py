"""Exports a model as a TensorFlow graph, which loads without the code that built it."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from trainshed.errors import RunError


def export_graph(
    model: keras.Model, serve: Callable[[tf.Tensor], tf.Tensor], probe: NDArray[Any], folder: Path
) -> str:
    """Save `serve`, which takes batches like `probe`, and return a digest of what it computes."""
    archive = keras.export.ExportArchive()
    archive.track(model)
    graph = archive.add_endpoint("serve", serve, [tf.TensorSpec((None, *probe.shape[1:]), probe.dtype)])
    # The saved bytes differ between equal exports. Answers stand in for the architecture.
    arrays = [*model.get_weights(), graph(probe).numpy()]
    if not all(np.isfinite(array).all() for array in arrays):
        raise RunError("The trained model holds or returns NaN or infinity. Lower train.lr.")
    archive.write_out(str(folder), verbose=False)
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
