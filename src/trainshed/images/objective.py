"""What the loop minimises for an image classifier, and how it reads the pictures."""

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.building import build_model
from trainshed.engines.settings import ModelSettings
from trainshed.events import Caution, Note, emit
from trainshed.images.cross_entropy import OnPixels
from trainshed.images.settings import Train
from trainshed.images.transfer import FineTuned, Frozen
from trainshed.records import Dataset

STATISTICS_SAMPLE = 1024  # The first rows; `prepare` has put them in a random order.


def objective(
    dataset: Dataset, model: ModelSettings, train: Train, seed: int
) -> "Classifier | FineTuned | Frozen":
    if model.is_frozen:
        return Frozen(dataset, model, train)
    return (FineTuned if model.backbone else Classifier)(dataset, model, train, seed)


class Classifier(OnPixels):
    """Its model is whatever `model._target_` builds."""

    def __init__(self, dataset: Dataset, model: ModelSettings, settings: Train, seed: int) -> None:
        super().__init__(dataset, model, settings, seed)
        self.pixels = settings.pixels

        sample = self.train.pixels[:STATISTICS_SAMPLE]
        mean = np.mean([picture.mean(axis=(0, 1)) for picture in sample], axis=0)
        variance = np.mean([np.square(picture - mean).mean(axis=(0, 1)) for picture in sample], axis=0)
        self.mean, self.spread = mean.astype(np.float32), np.sqrt(variance).clip(1).astype(np.float32)

    def build(self) -> keras.Model:
        model = build_model(
            self.model_settings, keras.Model, input_shape=self.shape, num_classes=self.head.classes
        )
        if self.pixels == "auto":
            witness = next(filter(_expects_raw_pixels, model._flatten_layers()), None)
            self.pixels = "raw" if witness else "standardised"
            if witness:
                emit(
                    Note(
                        f"the model gets raw pixels, 0 to 255, as its {type(witness).__name__} layer expects"
                    )
                )
        self.head.examine(model, lambda: self.outputs(model, self.probe, training=False), len(self.probe))
        if self.head.own_loss and self.smoothing:
            emit(Caution("train.label_smoothing is not read: the model has its own loss."))
            self.smoothing = 0
        return model

    def outputs(self, model: keras.Model, inputs: tf.Tensor, training: bool) -> tf.Tensor:
        return model(self._scale(inputs), training=training)

    def _scale(self, pixels: tf.Tensor) -> tf.Tensor:
        if self.pixels == "raw":
            return tf.cast(pixels, tf.float32)
        # Line by line: an operation over a last axis of 3 is not vectorised, and takes thrice as long.
        _, width, channels = self.shape
        lines = tf.cast(tf.reshape(pixels, (-1, width * channels)), tf.float32)
        scaled = (lines - np.tile(self.mean, width)) / np.tile(self.spread, width)
        return tf.reshape(scaled, (-1, *self.shape))


def _expects_raw_pixels(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.layers.Rescaling):
        return bool(np.max(layer.scale) < 0.01)  # 1 / 255 or 1 / 127.5.
    return tuple(getattr(layer, "value_range", None) or ()) == (0, 255)  # Keras's colour augmentations.
