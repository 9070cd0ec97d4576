"""Trains a jet tagger and exports it with its preprocessing."""

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from trainshed.data.prepared import reader_settings
from trainshed.engines.batches import Rows, class_weights, predict_in_batches
from trainshed.engines.building import build_model
from trainshed.engines.keras.export import export_graph, graph_weights
from trainshed.engines.keras.loop import train_model
from trainshed.engines.keras.losses import Head
from trainshed.engines.keras.objective import Batch
from trainshed.engines.run import Run
from trainshed.problems.jets.prepared import Jets
from trainshed.serving.particles import Reader

BATCH_SIZE = 1024
CHUNK_PARTICLES = 2**16
# The scales of data.features=jet: the pT fraction, the two angles, and the one-hot id. A jet's ids sum to
# its number of particles, and at full size would drown the rest.
JET_SCALES = np.array([3, 1, 1, *[0.1] * 10])


open_split = Jets


def fit(train: Jets, val: Jets, run: Run) -> None:
    tagger = objective(train, val, run)
    model = run.train_with(train_model, tagger, read_weights=graph_weights)
    # The probe follows the statistics, so its outputs alone would not show them in the digest.
    scales = {"mean": tagger.mean.tolist(), "spread": tagger.std.tolist()}
    graph = export_graph(
        run,
        model,
        lambda features, counts: tagger.log_probabilities(model, features, counts, training=False),
        tagger.probe,
        {"reader": reader_settings(run.dataset), **scales},
    )
    run.outcome.val_outputs = predict_in_batches(
        lambda rows: graph(*val.take(rows)), len(val.labels), BATCH_SIZE
    )


def objective(train: Jets, val: Jets, run: Run) -> "Tagger":
    return Tagger(train, val, run)


class Tagger:
    """The objective: cross-entropy or the model's own loss, weighted by example and by class."""

    is_ragged = True

    def __init__(self, train: Jets, val: Jets, run: Run) -> None:
        dataset, self.model_settings = run.dataset, run.model
        self.sizes, self.train, self.val = dataset.sizes, train, val
        self.head = Head(run.model, len(dataset.classes))
        by_class = class_weights(run.settings.class_weights, train.labels, dataset.classes, train.weights)
        self.train_weights, self.val_weights = (
            _example_weights(jets, by_class) for jets in (self.train, self.val)
        )
        self.mean, self.std = _mean_and_std(self.train, Reader(**reader_settings(dataset)))
        probe = np.random.default_rng(0).normal(self.mean, self.std / 4, (10, len(self.mean)))
        self.probe = probe.astype(np.float32), np.array([1, 2, 3, 4], np.int32)

    def build(self) -> keras.Model:
        model = build_model(
            self.model_settings, keras.Model, num_features=len(self.mean), num_classes=self.head.classes
        )
        features, counts = map(tf.constant, self.probe)
        self.head.inspect_model(
            model, lambda: self._outputs(model, features, counts, training=False), len(counts)
        )
        return model

    def train_batch(self, rows: Rows, epoch: int) -> Batch:
        return *self.train.take(rows), self.train.labels[rows], self.train_weights[rows]

    def val_batch(self, rows: Rows) -> Batch:
        return *self.val.take(rows), self.val.labels[rows], self.val_weights[rows]

    def baseline(self, rows: Rows) -> dict[str, float]:
        by_class = np.bincount(self.val.labels[rows], self.val_weights[rows, 0])
        return {"accuracy": float(by_class.max() / len(rows))}

    def measure(
        self, model: keras.Model, batch: tuple[tf.Tensor, ...], training: bool
    ) -> dict[str, tf.Tensor]:
        features, counts, labels, weights = batch
        outputs = self._outputs(model, features, counts, training=training)
        loss, correct = self.head.loss_and_accuracy(self.head.log_probabilities(outputs), labels)
        objective = self.head.custom_loss(outputs, labels) if self.head.custom_loss else loss
        return {
            "objective": objective * weights[:, 1],
            "loss": loss * weights[:, 1],
            "accuracy": correct * weights[:, 0],
        }

    def log_probabilities(
        self, model: keras.Model, features: tf.Tensor, counts: tf.Tensor, training: bool
    ) -> tf.Tensor:
        return self.head.log_probabilities(self._outputs(model, features, counts, training=training))

    def _outputs(
        self, model: keras.Model, features: tf.Tensor, counts: tf.Tensor, training: bool
    ) -> tf.Tensor:
        return model(((features - self.mean) / self.std, counts), training=training)


def _example_weights(jets: Jets, by_class: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return two columns, without and with class weights. Each has a mean of 1, so scale is irrelevant."""
    both = np.stack([jets.weights, jets.weights * by_class[jets.labels]], axis=1)
    return np.asarray(both / both.mean(axis=0) if len(both) else both, np.float32)


def _mean_and_std(train: Jets, reader: Reader) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Measure the real training particles. The features that `jet` makes have fixed scales instead."""
    scales, own = JET_SCALES[: reader.first_standardised], train.features[:, reader.first_standardised :]
    mean = own.mean(axis=0, dtype=np.float64)
    chunks = np.split(own, range(CHUNK_PARTICLES, len(own), CHUNK_PARTICLES))
    std = np.sqrt(np.sum([np.square(chunk - mean).sum(axis=0) for chunk in chunks], axis=0) / len(own))
    std[std <= 1e-7 * np.abs(mean)] = 1  # The feature is constant.
    return np.r_[np.zeros_like(scales), mean].astype(np.float32), np.r_[1 / scales, std].astype(np.float32)
