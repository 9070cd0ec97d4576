"""Trains a Keras image classifier, and exports it with its preprocessing."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray

from trainshed.data.prepared import describe_reader
from trainshed.engines.batches import predict_in_batches
from trainshed.engines.building import build_model
from trainshed.engines.keras.export import export_graph, graph_weights
from trainshed.engines.keras.loop import train_model
from trainshed.engines.keras.losses import Head
from trainshed.engines.run import Run
from trainshed.engines.settings import LR_FACTOR
from trainshed.events import Note, emit, warn
from trainshed.problems.images.backbone import build_backbone, embedder
from trainshed.problems.images.examples import BATCH_SIZE, Examples, ImageSplit, feature_scaling, inputs_of
from trainshed.problems.images.examples import open_split as open_split
from trainshed.problems.images.frozen_head import save_head


def fit(train: ImageSplit, val: ImageSplit, run: Run) -> None:
    classifier = objective(train, val, run)
    fitted = run.train_with(
        train_model, classifier, read_weights=None if run.model.is_frozen else graph_weights
    )
    whole = classifier.with_backbone(fitted) if isinstance(classifier, Frozen) else fitted

    def serve(pixels: tf.Tensor) -> tf.Tensor:
        return classifier.log_probabilities(whole, pixels, training=False)

    def from_features(features: tf.Tensor) -> tf.Tensor:
        return classifier.log_probabilities(fitted, features, training=False)

    graph = export_graph(run, whole, serve, (classifier.probe,), describe_reader(run.dataset))
    if run.model.is_frozen:
        save_head(run, fitted)
    predict = from_features if run.model.is_frozen else graph
    run.outcome.val_outputs = predict_in_batches(
        lambda rows: predict(inputs_of(val, rows)), len(val.labels), BATCH_SIZE
    )


def objective(train: ImageSplit, val: ImageSplit, run: Run) -> "Classifier | FineTuned | Frozen":
    kind = Frozen if run.model.is_frozen else FineTuned if run.model.backbone else Classifier
    return kind(train, val, run)


class ImageObjective(Examples):
    """The loss and metrics of every image classifier. Subclasses supply the model."""

    def __init__(self, train: ImageSplit, val: ImageSplit, run: Run) -> None:
        super().__init__(train, val, run)
        self.head = Head(run.model, self.classes)

    def outputs(self, model: keras.Model, inputs: tf.Tensor, training: bool) -> tf.Tensor:
        return model(tf.cast(inputs, tf.float32), training=training)

    def log_probabilities(self, model: keras.Model, inputs: tf.Tensor, training: bool) -> tf.Tensor:
        return self.head.log_probabilities(self.outputs(model, inputs, training))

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
        if self.class_weights is not None:
            weights = tf.gather(self.class_weights, labels)
            objective, loss = objective * weights, loss * weights
        return {"objective": objective, "loss": loss, "accuracy": correct}


class Classifier(ImageObjective):
    """Trains whatever `model._target_` builds, on raw or standardised pixels."""

    def __init__(self, train: ImageSplit, val: ImageSplit, run: Run) -> None:
        super().__init__(train, val, run)
        self.pixels = run.settings.pixels
        self.mean, self.std = self.pixel_statistics()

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


class FineTuned(ImageObjective):
    """Trains a pretrained backbone together with a new linear head."""

    sample: NDArray[np.float32] | None = None

    def build(self) -> keras.Model:
        assert self.model_settings.backbone
        backbone = build_backbone(self.model_settings, self.shape)
        for variable in backbone.trainable_variables:
            setattr(variable, LR_FACTOR, self.model_settings.backbone.backbone_lr_share)
        if self.sample is None:  # The model that is exported must be centred as the one that was trained.
            self.sample = np.stack(list(map(embedder(backbone), self.first_inputs())))
        return _stack(backbone, _linear_head(self.sample, self.head.classes))


class Frozen(ImageObjective):
    """Trains a linear head alone, on the features that `embed` has made."""

    def build(self) -> keras.Model:
        return _linear_head(self.first_inputs(), self.head.classes)

    def with_backbone(self, trained: keras.Model) -> keras.Model:
        return _stack(build_backbone(self.model_settings, self.shape), trained)


def _linear_head(sample: NDArray[np.float32], classes: int) -> keras.Model:
    scale, offset = feature_scaling(sample)
    features = keras.Input(offset.shape)
    centred = layers.Rescaling(scale, offset.tolist(), dtype="float32")(features)
    # Start from zero: random weights are noise that a few photos cannot undo, and that spoils the backbone.
    return keras.Model(features, layers.Dense(classes, kernel_initializer="zeros")(centred))


def _stack(backbone: keras.Model, last: keras.Model) -> keras.Model:
    return keras.Model(backbone.input, last(backbone.output))


def _expects_raw_pixels(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.layers.Rescaling):
        return bool(np.max(layer.scale) < 0.01)  # 1 / 255 or 1 / 127.5.
    return tuple(getattr(layer, "value_range", None) or ()) == (0, 255)  # Keras's colour augmentations.
