"""Trains a generator by flow matching, and exports the function that predicts its velocity."""

import functools

import keras
import numpy as np
import tensorflow as tf

from trainshed.data.images.augment import Augmenter
from trainshed.data.prepared import PixelSplit, describe_reader
from trainshed.data.prepared import open_split as open_split
from trainshed.engines.batches import Rows, predict_in_batches
from trainshed.engines.building import build_model, reporting_model_errors
from trainshed.engines.keras.export import export_graph, graph_weights
from trainshed.engines.keras.loop import train_model
from trainshed.engines.keras.losses import loss_name, read_loss
from trainshed.engines.keras.objective import Batch
from trainshed.engines.run import Run
from trainshed.errors import InputError, list_some
from trainshed.events import Note, emit, warn
from trainshed.problems.generation.flow_matching import (
    BATCH_SIZE,
    Baseline,
    evaluation_points,
    example_losses,
    sample_points,
)
from trainshed.settings import ModelSettings
from trainshed.weights.opening import Subtree

CLASS_EMBEDDING = "class_emb.embedding"
NOISE_STREAM = 2  # The loop shuffles with stream 0, and augmentation has 1.


def fit(train: PixelSplit, val: PixelSplit, run: Run) -> None:
    pretrained, settings, dataset = run.model.pretrained, run.settings, run.dataset
    if pretrained:
        emit(Note(f"starting from {pretrained.path}"))
    matching = objective(train, val, run)
    model = run.train_with(train_model, matching, settings.average_decay, read_weights=graph_weights)
    rows, classes = matching.restored_rows, len(dataset.classes)
    if rows not in (None, classes, classes + 1):
        warn(
            f"{pretrained} has {rows} rows of classes, and the data has {classes} classes, "
            "so the class embedding started afresh."
        )
    is_guidable = rows == classes + 1 or bool(settings.epochs and settings.label_dropout)
    description = {"shape": dataset.example_shape, **describe_reader(dataset), "guidable": is_guidable}
    graph = export_graph(run, model, functools.partial(matching.velocity, model), matching.probe, description)
    losses = functools.partial(example_losses, graph, val)
    run.outcome.val_outputs = predict_in_batches(losses, len(val.labels), BATCH_SIZE)


def objective(train: PixelSplit, val: PixelSplit, run: Run) -> "FlowMatching":
    return FlowMatching(train, val, run)


class FlowMatching:
    """The flow-matching objective, with label dropout for classifier-free guidance."""

    def __init__(self, train: PixelSplit, val: PixelSplit, run: Run) -> None:
        dataset, self.train, self.val = run.dataset, train, val
        self.sizes, self.shape = dataset.sizes, tuple(dataset.example_shape)
        self.no_class = len(dataset.classes)  # The unconditional label, which follows the last class.
        self.model_settings, self.settings, self.seed = run.model, run.settings, run.seed
        self.augmenter = Augmenter(self.settings.augment, run.seed, train.pixels)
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
