"""Exports a model as a TensorFlow graph, which loads without the code that built it."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.keras.objective import Batch
from trainshed.errors import RunError
from trainshed.store.atomic import write_json


def export_graph(
    model: keras.Model, serve: Callable[..., tf.Tensor], probe: Batch, folder: Path
) -> tuple[Callable[..., tf.Tensor], str]:
    """Save `serve`, whose arguments are like `probe`. Returns its graph, and a digest of its function."""
    archive = keras.export.ExportArchive()
    archive.track(model)
    signature = [tf.TensorSpec((None, *part.shape[1:]), part.dtype) for part in probe]
    graph = archive.add_endpoint("serve", serve, signature)
    # The saved bytes differ between equal exports. Answers stand in for the architecture.
    arrays = [*model.get_weights(), graph(*probe).numpy()]
    if not all(np.isfinite(array).all() for array in arrays):
        raise RunError("The trained model holds or returns NaN or infinity. Lower train.lr.")
    archive.write_out(str(folder), verbose=False)
    # For `trainshed inspect`: TensorFlow's own names leave out the layers inside a layer.
    write_json(folder / "paths.json", {"paths": [variable.path for variable in model.variables]})
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return graph, digest.hexdigest()
