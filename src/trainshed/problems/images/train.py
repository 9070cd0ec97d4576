"""Trains an image classifier and exports it with its preprocessing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray

from trainshed.data.images.augment import Augmenter
from trainshed.data.prepared import (
    FeatureSplit,
    PixelSplit,
    describe_reader,
    open_features,
    open_split,
    reader_settings,
)
from trainshed.engines.batches import Rows
from trainshed.engines.building import build_model
from trainshed.engines.keras.export import export_model
from trainshed.engines.keras.loop import train_model
from trainshed.engines.keras.losses import Head
from trainshed.engines.keras.objective import Batch
from trainshed.engines.keras.optimizers import LR_FACTOR
from trainshed.events import Note, emit, warn
from trainshed.problems.classification.metrics import predict_all
from trainshed.problems.images.backbone import build_backbone, embedder
from trainshed.records import Dataset, Devices, Model, Scores
from trainshed.settings import ModelSettings

if TYPE_CHECKING:  # That module imports the readers, which must stay out of the cache key.
    from trainshed.problems.images.settings import Train

# Statistics come from the first rows, which `prepare` has put in a random order.
PIXEL_SAMPLE_SIZE = 1024
FEATURE_SAMPLE_SIZE = 128
FEATURE_NORM = 16


def fit(
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    train: Train,
    seed: int,
    out: Path,
    checkpoints: Path,
) -> Model | None:
    """Train a classifier and export it to `out`. Only the chief worker returns a model."""
    classifier = objective(dataset, model, train, seed)
    trained = train_model(classifier, devices, train, seed, checkpoints)
    if trained is None:
        return None
    fitted = trained.model
    whole = classifier.with_backbone(fitted) if isinstance(classifier, Frozen) else fitted

    def validate(graph: Callable[..., Any]) -> Scores:
        def from_features(features: Any) -> Any:
            return classifier.log_probabilities(fitted, features, training=False)

        return predict_all(classifier.val, from_features if model.is_frozen else graph).scores("val")

    return export_model(
        replace(trained, model=whole),
        lambda pixels: classifier.log_probabilities(whole, pixels, training=False),
        (classifier.probe,),
        dataset,
        describe_reader(dataset),
        examples={"train": classifier.train.digests, "val": classifier.val.digests},
        validate=validate,
        out=out,
    )


def objective(
    dataset: Dataset, model: ModelSettings, train: Train, seed: int
) -> Classifier | FineTuned | Frozen:
    if model.is_frozen:
        return Frozen(dataset, model, train)
    return (FineTuned if model.backbone else Classifier)(dataset, model, train, seed)


class ImageObjective:
    """The loss and metrics of every image classifier. Subclasses supply the model and its batches."""

    train: PixelSplit | FeatureSplit
    val: PixelSplit | FeatureSplit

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
        loss, correct = self.head.loss_and_accuracy(log_probabilities, labels)
        if self.head.custom_loss:
            objective = self.head.custom_loss(outputs, labels)
        else:
            uniform_loss = -tf.reduce_mean(log_probabilities, axis=1)
            objective = (1 - self.smoothing) * loss + self.smoothing * uniform_loss
        return {"objective": objective, "loss": loss, "accuracy": correct}


class PixelObjective(ImageObjective):
    """Feeds a model images, which are augmented for training."""

    train: PixelSplit
    val: PixelSplit

    def __init__(self, dataset: Dataset, model: ModelSettings, settings: Train, seed: int) -> None:
        super().__init__(dataset, model, settings, tuple(dataset.example_shape))
        self.train, self.val = open_split(dataset, "train"), open_split(dataset, "val")
        self.augmenter = Augmenter(settings.augment, seed, self.train.pixels)

    def train_batch(self, rows: Rows, epoch: int) -> Batch:
        return self.augmenter.batch(rows, epoch), self.train.labels[rows]

    def val_batch(self, rows: Rows) -> Batch:
        return np.asarray(self.val.pixels[rows]), self.val.labels[rows]


class Classifier(PixelObjective):
    """Trains whatever `model._target_` builds, on raw or standardised pixels."""

    def __init__(self, dataset: Dataset, model: ModelSettings, settings: Train, seed: int) -> None:
        super().__init__(dataset, model, settings, seed)
        self.pixels = settings.pixels

        sample = self.train.pixels[:PIXEL_SAMPLE_SIZE]
        mean = np.mean([image.mean(axis=(0, 1)) for image in sample], axis=0)
        variance = np.mean([np.square(image - mean).mean(axis=(0, 1)) for image in sample], axis=0)
        self.mean, self.std = mean.astype(np.float32), np.sqrt(variance).clip(1).astype(np.float32)

    def build(self) -> keras.Model:
        model = build_model(
            self.model_settings, keras.Model, input_shape=self.shape, num_classes=self.head.classes
        )
        if self.pixels == "auto":
            raw_layer = next(filter(_expects_raw_pixels, model._flatten_layers()), None)
            self.pixels = "raw" if raw_layer else "standardised"
            if raw_layer:
                kind = type(raw_layer).__name__
                emit(Note(f"the model gets raw pixels, 0 to 255, as its {kind} layer expects"))
        self.head.inspect_model(
            model, lambda: self.outputs(model, self.probe, training=False), len(self.probe)
        )
        if self.head.custom_loss and self.smoothing:
            warn("train.label_smoothing is not read: the model has its own loss.")
            self.smoothing = 0
        return model

    def outputs(self, model: keras.Model, inputs: tf.Tensor, training: bool) -> tf.Tensor:
        return model(self._scale(inputs), training=training)

    def _scale(self, pixels: tf.Tensor) -> tf.Tensor:
        if self.pixels == "raw":
            return tf.cast(pixels, tf.float32)
        # Scale whole lines: an operation over a last axis of 3 is not vectorised, and takes thrice as long.
        _, width, channels = self.shape
        lines = tf.cast(tf.reshape(pixels, (-1, width * channels)), tf.float32)
        scaled = (lines - np.tile(self.mean, width)) / np.tile(self.std, width)
        return tf.reshape(scaled, (-1, *self.shape))


class FineTuned(PixelObjective):
    """Trains a pretrained backbone together with a new linear head."""

    sample: NDArray[np.float32] | None = None

    def build(self) -> keras.Model:
        assert self.model_settings.backbone
        backbone = build_backbone(self.model_settings, self.shape)
        for variable in backbone.trainable_variables:
            setattr(variable, LR_FACTOR, self.model_settings.backbone.backbone_lr_share)
        if self.sample is None:  # The model that is exported must be centred as the one that was trained.
            self.sample = np.stack(list(map(embedder(backbone), self.train.pixels[:FEATURE_SAMPLE_SIZE])))
        return _stack(backbone, _linear_head(self.sample, self.head.classes))


class Frozen(ImageObjective):
    """Trains a linear head alone, on the features that `embed` has made."""

    train: FeatureSplit
    val: FeatureSplit

    def __init__(self, dataset: Dataset, model: ModelSettings, settings: Train) -> None:
        reader = reader_settings(dataset)
        shape = reader["image_size"], reader["image_size"], reader["channels"]
        super().__init__(dataset, model, settings, shape)
        self.train, self.val = open_features(dataset, "train"), open_features(dataset, "val")

    def build(self) -> keras.Model:
        return _linear_head(self.train.features[:FEATURE_SAMPLE_SIZE], self.head.classes)

    def with_backbone(self, trained: keras.Model) -> keras.Model:
        return _stack(build_backbone(self.model_settings, self.shape), trained)

    def train_batch(self, rows: Rows, epoch: int) -> Batch:
        return np.asarray(self.train.features[rows]), self.train.labels[rows]

    def val_batch(self, rows: Rows) -> Batch:
        return np.asarray(self.val.features[rows]), self.val.labels[rows]


def _linear_head(sample: NDArray[np.float32], classes: int) -> keras.Model:
    """Build a head that centres and rescales the features, so that one `train.lr` suits every backbone."""
    mean = sample.mean(axis=0, dtype=np.float64)
    scale = FEATURE_NORM / (np.sqrt(np.square(sample - mean).sum(axis=1).mean()) or 1)
    features = keras.Input(mean.shape)
    centred = layers.Rescaling(float(scale), (-mean * scale).tolist(), dtype="float32")(features)
    # Start from zero: random weights are noise that a few photos cannot undo, and that spoils the backbone.
    return keras.Model(features, layers.Dense(classes, kernel_initializer="zeros")(centred))


def _stack(backbone: keras.Model, last: keras.Model) -> keras.Model:
    return keras.Model(backbone.input, last(backbone.output))


def _expects_raw_pixels(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.layers.Rescaling):
        return bool(np.max(layer.scale) < 0.01)  # 1 / 255 or 1 / 127.5.
    return tuple(getattr(layer, "value_range", None) or ()) == (0, 255)  # Keras's colour augmentations.
