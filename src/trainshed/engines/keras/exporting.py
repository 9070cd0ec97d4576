"""Writes what a registered Keras model holds: its graph, its description and its examples' digests."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from trainshed.engines.keras.graph import export_graph
from trainshed.engines.keras.loop import Trained
from trainshed.engines.keras.objective import Batch
from trainshed.events import Metrics, emit
from trainshed.records import SERVED, Dataset, Model, Scores
from trainshed.store.atomic import write_json
from trainshed.store.digests import digest_of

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
    """`validate` gets the exported graph, so that a search ranks what would be served."""
    served = out / SERVED
    graph, graph_digest = export_graph(trained.model, serve, probe, served / "graph")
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
