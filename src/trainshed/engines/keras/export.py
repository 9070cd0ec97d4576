"""Exports a Keras model as a TensorFlow graph, which is served with none of the code that built it."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.cache.atomic import write_json
from trainshed.engines.keras.objective import Batch
from trainshed.engines.run import Run
from trainshed.engines.warm_start import Weights
from trainshed.errors import RunError

SEED_STATE = "seed_generator_state"  # Dropout's variable, which is no weight.


def export_graph(
    run: Run, model: keras.Model, serve: Callable[..., tf.Tensor], probe: Batch, preprocessing: dict[str, Any]
) -> Callable[..., tf.Tensor]:
    """Save `serve`, whose arguments are like `probe`, with a description of the model. Return its graph."""
    folder = run.model_dir / "graph"
    archive = keras.export.ExportArchive()
    archive.track(model)
    signature = [tf.TensorSpec((None, *part.shape[1:]), part.dtype) for part in probe]
    graph = archive.add_endpoint("serve", serve, signature)
    # The saved bytes differ between equal exports. The outputs stand in for the architecture.
    arrays = [*model.get_weights(), graph(*probe).numpy()]
    if not all(np.isfinite(array).all() for array in arrays):
        raise RunError("The trained model holds or returns NaN or infinity. Lower train.lr.")
    archive.write_out(str(folder), verbose=False)
    # For `trainshed inspect`: TensorFlow's own names leave out the layers inside a layer.
    write_json(folder / "paths.json", {"paths": [variable.path for variable in model.variables]})
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    run.describe_export(digest.hexdigest(), model.count_params(), preprocessing)
    return graph  # type: ignore[no-any-return]


def graph_weights(model_dir: Path) -> Weights:
    """Return an exported model's weights by their places, since Keras numbers its layers' names anew."""
    with tf.device("CPU"):
        variables = tf.saved_model.load(str(model_dir / "graph")).variables
    weights = [each.numpy() for each in variables if SEED_STATE not in each.name]
    return {str(place): each for place, each in enumerate(weights)}
