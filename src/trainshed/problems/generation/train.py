"""Trains a generator by flow matching, and exports the function that predicts its velocity."""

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
from trainshed.engines.building import build_model, reporting_model_errors
from trainshed.engines.keras.export import export_model
from trainshed.engines.keras.loop import train_model
from trainshed.engines.keras.losses import loss_name, read_loss
from trainshed.engines.keras.objective import Batch
from trainshed.errors import InputError, list_some
from trainshed.events import Note, emit, warn
from trainshed.problems.generation.flow_matching import (
    Baseline,
    evaluation_points,
    example_losses,
    sample_points,
    score_split,
)
from trainshed.records import Dataset, Devices, Model
from trainshed.settings import ModelSettings
from trainshed.weights.opening import Subtree

if TYPE_CHECKING:  # That module imports the readers, which must stay out of the cache key.
    from trainshed.problems.generation.settings import Train

CLASS_EMBEDDING = "class_emb.embedding"
NOISE_STREAM = 2  # The loop shuffles with stream 0, and augmentation has 1.


def fit(
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    train: Train,
    seed: int,
    out: Path,
    checkpoints: Path,
) -> Model | None:
    """Train a generator and export it to `out`. Only the chief worker returns a model."""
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
    is_guidable = rows == classes + 1 or bool(train.epochs and train.label_dropout)
    return export_model(
        trained,
        functools.partial(matching.velocity, trained.model),
        matching.probe,
        dataset,
        {"shape": dataset.example_shape, **describe_reader(dataset), "guidable": is_guidable},
        examples={"train": matching.train.digests, "val": matching.val.digests},
        validate=lambda graph: score_split(graph, dataset, "val"),
        out=out,
    )


def objective(dataset: Dataset, model: ModelSettings, train: Train, seed: int) -> FlowMatching:
    return FlowMatching(dataset, model, train, seed)


class FlowMatching:
    """The flow-matching objective, with label dropout for classifier-free guidance."""

    def __init__(self, dataset: Dataset, model: ModelSettings, settings: Train, seed: int) -> None:
        self.sizes, self.shape = dataset.sizes, tuple(dataset.example_shape)
        self.no_class = len(dataset.classes)  # The unconditional label, which follows the last class.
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
        with reporting_model_errors(settings):
            output_shape = tuple(model(tuple(map(tf.constant, self.probe))).shape)
        if output_shape != self.probe[0].shape:
            raise InputError(
                f"{settings.target} should give a velocity for each pixel, but for images of the "
                f"shape {self.probe[0].shape} its outputs have the shape {output_shape}. Use model=unet."
            )
        loss = read_loss(model, settings)
        if loss is not None and getattr(loss, "fn", loss) is not keras.losses.mean_squared_error:
            raise InputError(
                f"{settings.target} is compiled with the loss {loss_name(loss)}, but flow matching needs the "
                "mean squared error. Leave the model uncompiled."
            )
        if settings.pretrained:
            self.restored_rows = _load_pretrained(model, settings)
        return model

    def velocity(
        self,
        model: keras.Model,
        noisy: tf.Tensor,
        times: tf.Tensor,
        labels: tf.Tensor,
        training: bool = False,
    ) -> tf.Tensor:
        """Predict the velocity towards the image, whichever way the network's own time runs."""
        backwards = self.settings.noise_at == 1
        output = model((noisy, 1 - times if backwards else times, labels), training=training)
        return tf.cast(-output if backwards else output, tf.float32)

    def train_batch(self, rows: Rows, epoch: int) -> Batch:
        generators = [np.random.default_rng([self.seed, epoch, NOISE_STREAM, row]) for row in rows]
        is_dropped = [each.random() < self.settings.label_dropout for each in generators]
        labels = np.where(is_dropped, self.no_class, self.train.labels[rows])
        times = list(map(self._sample_time, generators))
        return tuple(sample_points(self.augmenter.batch(rows, epoch), labels, times, generators))

    def val_batch(self, rows: Rows) -> Batch:
        return tuple(evaluation_points(self.val, rows))

    def baseline(self, rows: Rows) -> dict[str, float]:
        return {"loss": float(example_losses(Baseline(self.train).velocity, self.val, rows).mean())}

    def measure(
        self, model: keras.Model, batch: tuple[tf.Tensor, ...], training: bool
    ) -> dict[str, tf.Tensor]:
        noisy, times, labels, velocities = batch
        errors = self.velocity(model, noisy, times, labels, training) - velocities
        loss = tf.reduce_mean(tf.square(errors), axis=(1, 2, 3))
        return {"objective": loss, "loss": loss}

    def _sample_time(self, generator: np.random.Generator) -> float:
        if self.settings.times == "uniform":
            return generator.random()
        return float(1 / (1 + np.exp(generator.standard_normal())))


def named_parameters(model: keras.Model) -> dict[str, keras.Variable]:
    """Return the model's variables by their dotted paths, without the model's own name."""
    return {".".join(variable.path.split("/")[1:]): variable for variable in model.weights}


def _load_pretrained(model: keras.Model, settings: ModelSettings) -> int:
    """Load the checkpoint into the model, and return the number of rows in its class embedding."""
    assert settings.pretrained and settings.start
    variables = named_parameters(model)
    found = Subtree(settings.pretrained.path, settings.start.subtree, variables)
    shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
    rows, classes = found.shape(CLASS_EMBEDDING)[0], shapes[CLASS_EMBEDDING][0] - 1
    shapes[CLASS_EMBEDDING] = rows, shapes[CLASS_EMBEDDING][1]
    _check_shapes(found, shapes)
    for name, variable in variables.items():
        value = np.asarray(found.read(name), np.float32)
        if not np.isfinite(value).all():
            raise InputError(f"{found}: {name} holds NaN or infinity.")
        if name == CLASS_EMBEDDING and rows == classes:
            value = np.concatenate([value, value.mean(axis=0, keepdims=True)])
        if value.shape == tuple(variable.shape):
            variable.assign(value)
    return rows


def _check_shapes(found: Subtree, shapes: dict[str, tuple[int, ...]]) -> None:
    last = "out_conv.bias"
    if found.shape(last) != shapes[last]:
        channels, wanted = found.shape(last)[0], shapes[last][0]
        hint = f" Set data.channels={channels}." if channels in (1, 3) else ""
        raise InputError(
            f"{found} generates images of {channels} channel(s), and data.channels is {wanted}.{hint}"
        )
    if mismatches := [
        f"{name} is {found.shape(name)} and should be {shape}"
        for name, shape in shapes.items()
        if found.shape(name) != shape
    ]:
        raise InputError(
            f"{found} has the model's names, but is built otherwise: {list_some(mismatches, 5)}."
        )
