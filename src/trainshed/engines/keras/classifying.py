"""What all Keras classifiers share: reading their outputs, and exporting them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from trainshed.engines.building import blaming
from trainshed.engines.keras.graph import export_graph
from trainshed.engines.keras.loop import Trained
from trainshed.engines.keras.objective import Batch
from trainshed.engines.settings import ModelSettings
from trainshed.errors import InputError
from trainshed.events import Metrics, emit
from trainshed.records import SERVED, Dataset, Model, Scores
from trainshed.store.atomic import write_json
from trainshed.store.digests import digest_of

FORMAT = 1


class Head:
    def __init__(self, model: ModelSettings, classes: int) -> None:
        self.model_settings = model
        self.classes = classes
        self.ends_in_softmax = False

    def examine(self, call_model: Callable[[], tf.Tensor], rows: int) -> None:
        with blaming(self.model_settings):
            outputs = np.asarray(call_model(), np.float32)
        if outputs.shape != (rows, self.classes):
            raise InputError(
                f"{self.model_settings.target} should give one output for each of the {self.classes} "
                f"classes, but for {rows} examples its outputs have the shape {outputs.shape}. "
                "End it in Dense(num_classes)."
            )
        # Notebook models often end in a softmax, and a second one on top would quietly cripple them.
        self.ends_in_softmax = bool(outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=0.01))

    def log_probabilities(self, outputs: tf.Tensor) -> tf.Tensor:
        outputs = tf.cast(outputs, tf.float32)
        return tf.math.log(outputs + 1e-30) if self.ends_in_softmax else tf.nn.log_softmax(outputs)

    def judge(self, log_probabilities: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's cross-entropy, and 1 where it is right."""
        loss = -tf.reduce_sum(tf.one_hot(labels, self.classes) * log_probabilities, axis=1)
        return loss, tf.cast(tf.argmax(log_probabilities, axis=1) == labels, tf.float32)


def export_classifier(
    trained: Trained,
    log_probabilities: Callable[..., tf.Tensor],
    probe: Batch,
    dataset: Dataset,
    preprocessing: dict[str, Any],
    examples: dict[str, list[str]],
    validate: Callable[[Callable[..., tf.Tensor]], Scores],
    out: Path,
) -> Model:
    """`validate` gets the exported graph, so that a search ranks what would be served."""
    served = out / SERVED
    graph, graph_digest = export_graph(trained.model, log_probabilities, probe, served / "graph")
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
