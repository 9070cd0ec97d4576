"""Writes what a registered Keras model holds: its graph, its description and its examples' digests."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.cache.atomic import write_json
from trainshed.cache.digests import digest_of
from trainshed.engines.keras.loop import Trained
from trainshed.engines.keras.objective import Batch
from trainshed.errors import RunError
from trainshed.events import Metrics, emit
from trainshed.records import SERVED, Dataset, Model, Scores

FORMAT = 1


def export_model(
    trained: Trained,
    serve: Callable[..., tf.Tensor],
    probe: Batch,
    dataset: Dataset,
    preprocessing: dict[str, Any],
    examples: dict[str, list[str]],
    validate: Callable[[Callable[..., tf.Tensor]], Scores],
    out: Path,
) -> Model:
    """Write the files to serve under `out`, and return the model's record.

    `validate` gets the exported graph, so that a search ranks what would be served.
    """
    served = out / SERVED
    graph, graph_digest = _export_graph(trained.model, serve, probe, served / "graph")
    description = {"format": FORMAT, "classes": dataset.classes, **preprocessing}
    write_json(served / "model.json", description)
    write_json(served / "examples.json", examples)
    validation = validate(graph) if dataset.sizes["val"] else None
    if validation:
        emit(Metrics({f"kept_{name}": value for name, value in validation.metrics.items()}))
    return Model(
        problem=dataset.problem,
        digest=digest_of([graph_digest, description]),
        weights=trained.model.count_params(),
        curves=trained.curves,
        kept_epoch=trained.kept_epoch,
        resumed_from_step=trained.resumed_from_step,
        validation=validation,
    )


def _export_graph(
    model: keras.Model, serve: Callable[..., tf.Tensor], probe: Batch, folder: Path
) -> tuple[Callable[..., tf.Tensor], str]:
    """Save `serve`, whose arguments are like `probe`. Returns its graph, and a digest of its function."""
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
    return graph, digest.hexdigest()
