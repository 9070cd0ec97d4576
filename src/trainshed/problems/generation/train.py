"""Trains a generator, and exports its velocity."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING

import keras
import numpy as np
import tensorflow as tf

from trainshed.data.images.augment import Augmenter
from trainshed.data.prepared import describe_reader, open_split
from trainshed.engines.batches import Rows
from trainshed.engines.building import blaming, build_model
from trainshed.engines.keras.export import export_model
from trainshed.engines.keras.loop import train_model
from trainshed.engines.keras.losses import name_of, read_loss
from trainshed.engines.keras.objective import Batch
from trainshed.errors import InputError, list_some
from trainshed.events import Note, emit, warn
from trainshed.problems.generation.flow_matching import Baseline, fixed_points, losses_of, points, score
from trainshed.records import Dataset, Devices, Model
from trainshed.settings import ModelSettings
from trainshed.weights.opening import Subtree

if TYPE_CHECKING:  # That module imports the readers, which must stay out of the cache key.
    from trainshed.problems.generation.settings import Train

CLASSES = "class_emb.embedding"

NOISE_STREAM = 2  # The loop shuffles with stream 0, and augmentation has 1.


def parameters_of(model: keras.Model) -> dict[str, keras.Variable]:
    """By their dotted names, without the model's own."""
    return {".".join(variable.path.split("/")[1:]): variable for variable in model.weights}


def restore(model: keras.Model, settings: ModelSettings) -> int:
    """Returns the number of rows in the checkpoint's class embedding."""
    assert settings.pretrained and settings.start
    variables = parameters_of(model)
    found = Subtree(settings.pretrained.path, settings.start.subtree, variables)
    shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
    rows, classes = found.shape(CLASSES)[0], shapes[CLASSES][0] - 1
    shapes[CLASSES] = rows, shapes[CLASSES][1]
    _check_shapes(found, shapes)
    for name, variable in variables.items():
        value = np.asarray(found.read(name), np.float32)
        if not np.isfinite(value).all():
            raise InputError(f"{found}: {name} holds NaN or infinity.")
        if name == CLASSES and rows == classes:
            value = np.concatenate([value, value.mean(axis=0, keepdims=True)])
        if value.shape == tuple(variable.shape):
            variable.assign(value)
    return rows


def _check_shapes(found: Subtree, shapes: dict[str, tuple[int, ...]]) -> None:
    last = "out_conv.bias"
    if found.shape(last) != shapes[last]:
        theirs = found.shape(last)[0]
        raise InputError(
            f"{found} draws images of {theirs} channel(s), and data.channels is {shapes[last][0]}."
            + f" Set data.channels={theirs}." * (theirs in (1, 3))
        )
    if unlike := [
        f"{name} is {found.shape(name)} and should be {shape}"
        for name, shape in shapes.items()
        if found.shape(name) != shape
    ]:
        raise InputError(f"{found} has the model's names, but is built otherwise: {list_some(unlike, 5)}.")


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
                f"{settings.target} should give a velocity for each pixel, but for images of the "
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
        """Towards the image, whichever way the network's own time runs."""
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


def fit(
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    train: Train,
    seed: int,
    out: Path,
    checkpoints: Path,
) -> Model | None:
    if model.pretrained:
        emit(Note(f"starting from {model.pretrained.path}"))
    matching = objective(dataset, model, train, seed)
    trained = train_model(matching, devices, train, seed, checkpoints, train.average_decay)
    if trained is None:
        return None
    rows, classes = matching.restored_rows, len(dataset.classes)
    if rows not in (None, classes, classes + 1):
        warn(
            f"{model.pretrained} has {rows} rows of classes, and the data has {classes} classes, "
            "so the class embedding started afresh."
        )
    knows_no_class = rows == classes + 1 or bool(train.epochs and train.label_dropout)
    return export_model(
        trained,
        functools.partial(matching.velocity, trained.model),
        matching.probe,
        dataset,
        {"shape": dataset.example_shape, **describe_reader(dataset), "guidable": knows_no_class},
        examples={"train": matching.train.digests, "val": matching.val.digests},
        validate=lambda graph: score(graph, dataset, "val"),
        out=out,
    )
