"""What the loop minimises: the squared error of the velocity, with the class hidden now and then."""

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.building import blaming, build_model
from trainshed.engines.keras.compiled_loss import name_of, read_loss
from trainshed.engines.keras.objective import Batch
from trainshed.engines.settings import ModelSettings
from trainshed.engines.shares import Rows
from trainshed.errors import InputError
from trainshed.generation.paths import Baseline, fixed_points, points
from trainshed.generation.restoring import restore
from trainshed.generation.scores import losses_of
from trainshed.generation.settings import Train
from trainshed.picture_sets.arrays import open_split
from trainshed.picture_sets.augment import Augmenter
from trainshed.records import Dataset

NOISE_STREAM = 2  # The loop shuffles with stream 0, and augmentation has 1.


class FlowMatching:
    def __init__(self, dataset: Dataset, model: ModelSettings, settings: Train, seed: int) -> None:
        self.sizes, self.shape = dataset.sizes, tuple(dataset.example_shape)
        self.no_class = len(dataset.classes)  # The label after the last one.
        self.model_settings, self.settings, self.seed = model, settings, seed
        self.train, self.val = open_split(dataset, "train"), open_split(dataset, "val")
        self.augmenter = Augmenter(settings.augment, seed, self.train.pixels)
        self.restored_rows: int | None = None
        self.probe = (
            np.random.default_rng(0).standard_normal((2, *self.shape), np.float32),
            np.array([0.25, 0.75], np.float32),
            np.array([0, self.no_class], np.int64),
        )

    def build(self) -> keras.Model:
        settings = self.model_settings
        model = build_model(settings, keras.Model, input_shape=self.shape, num_classes=self.no_class)
        with blaming(settings):
            answered = tuple(model(tuple(map(tf.constant, self.probe))).shape)
        if answered != self.probe[0].shape:
            raise InputError(
                f"{settings.target} should give a velocity for each pixel, but for pictures of the "
                f"shape {self.probe[0].shape} its outputs have the shape {answered}. Use model=unet."
            )
        loss = read_loss(model, settings)
        if loss is not None and getattr(loss, "fn", loss) is not keras.losses.mean_squared_error:
            raise InputError(
                f"{settings.target} is compiled with the loss {name_of(loss)}, but flow matching needs the "
                "mean squared error. Leave the model uncompiled."
            )
        if settings.pretrained:
            self.restored_rows = restore(model, settings)
        return model

    def velocity(
        self,
        model: keras.Model,
        noisy: tf.Tensor,
        times: tf.Tensor,
        labels: tf.Tensor,
        training: bool = False,
    ) -> tf.Tensor:
        """Towards the picture, whichever way the network's own time runs."""
        backwards = self.settings.noise_at == 1
        answer = model((noisy, 1 - times if backwards else times, labels), training=training)
        return tf.cast(-answer if backwards else answer, tf.float32)

    def train_batch(self, rows: Rows, epoch: int) -> Batch:
        generators = [np.random.default_rng([self.seed, epoch, NOISE_STREAM, row]) for row in rows]
        is_hidden = [each.random() < self.settings.label_dropout for each in generators]
        labels = np.where(is_hidden, self.no_class, self.train.labels[rows])
        times = list(map(self._time, generators))
        return tuple(points(self.augmenter.batch(rows, epoch), labels, times, generators))

    def val_batch(self, rows: Rows) -> Batch:
        return tuple(fixed_points(self.val, rows))

    def baseline(self, rows: Rows) -> dict[str, float]:
        return {"loss": float(losses_of(Baseline(self.train).velocity, self.val, rows).mean())}

    def measure(
        self, model: keras.Model, batch: tuple[tf.Tensor, ...], training: bool
    ) -> dict[str, tf.Tensor]:
        noisy, times, labels, velocities = batch
        errors = self.velocity(model, noisy, times, labels, training) - velocities
        loss = tf.reduce_mean(tf.square(errors), axis=(1, 2, 3))
        return {"objective": loss, "loss": loss}

    def _time(self, generator: np.random.Generator) -> float:
        if self.settings.times == "uniform":
            return generator.random()
        return float(1 / (1 + np.exp(generator.standard_normal())))


def objective(dataset: Dataset, model: ModelSettings, train: Train, seed: int) -> FlowMatching:
    return FlowMatching(dataset, model, train, seed)
