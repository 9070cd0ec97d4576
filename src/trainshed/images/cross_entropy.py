"""The loss of an image classifier: cross-entropy with optional label smoothing, unless it has its own."""

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.keras.classifying import Head
from trainshed.engines.keras.objective import Batch
from trainshed.engines.settings import ModelSettings
from trainshed.engines.shares import Rows
from trainshed.images.features import Embedded
from trainshed.images.settings import Train
from trainshed.picture_sets.arrays import Prepared, open_split
from trainshed.picture_sets.augment import Augmenter
from trainshed.records import Dataset


class CrossEntropy:
    train: Prepared | Embedded
    val: Prepared | Embedded

    def __init__(
        self, dataset: Dataset, model: ModelSettings, settings: Train, shape: tuple[int, ...]
    ) -> None:
        self.sizes = dataset.sizes
        self.shape = shape
        self.head = Head(model, len(dataset.classes))
        self.model_settings = model
        self.smoothing = settings.label_smoothing
        self.probe = np.random.default_rng(0).integers(0, 256, (4, *shape), np.uint8)

    def outputs(self, model: keras.Model, inputs: tf.Tensor, training: bool) -> tf.Tensor:
        return model(tf.cast(inputs, tf.float32), training=training)

    def log_probabilities(self, model: keras.Model, inputs: tf.Tensor, training: bool) -> tf.Tensor:
        return self.head.log_probabilities(self.outputs(model, inputs, training))

    def baseline(self, rows: Rows) -> dict[str, float]:
        return {"accuracy": float(np.bincount(self.val.labels[rows]).max() / len(rows))}

    def measure(
        self, model: keras.Model, batch: tuple[tf.Tensor, ...], training: bool
    ) -> dict[str, tf.Tensor]:
        inputs, labels = batch
        outputs = self.outputs(model, inputs, training)
        log_probabilities = self.head.log_probabilities(outputs)
        loss, right = self.head.judge(log_probabilities, labels)
        if self.head.own_loss:
            objective = self.head.own_loss(outputs, labels)
        else:
            objective = (1 - self.smoothing) * loss - self.smoothing * tf.reduce_mean(
                log_probabilities, axis=1
            )
        return {"objective": objective, "loss": loss, "accuracy": right}


class OnPixels(CrossEntropy):
    train: Prepared
    val: Prepared

    def __init__(self, dataset: Dataset, model: ModelSettings, settings: Train, seed: int) -> None:
        super().__init__(dataset, model, settings, tuple(dataset.example_shape))
        self.train, self.val = open_split(dataset, "train"), open_split(dataset, "val")
        self.augmenter = Augmenter(settings.augment, seed, self.train.pixels)

    def train_batch(self, rows: Rows, epoch: int) -> Batch:
        return self.augmenter.batch(rows, epoch), self.train.labels[rows]

    def val_batch(self, rows: Rows) -> Batch:
        return np.asarray(self.val.pixels[rows]), self.val.labels[rows]
