"""A new last layer on a pretrained backbone: trained alone on cached features, or with the backbone."""

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray

from trainshed.classification.files import reader_settings
from trainshed.engines.keras.objective import Batch
from trainshed.engines.keras.optimizers import LR_SHARE
from trainshed.engines.settings import ModelSettings
from trainshed.engines.shares import Rows
from trainshed.images.backbones import build_backbone, embedder
from trainshed.images.cross_entropy import CrossEntropy, OnPixels
from trainshed.images.features import Embedded, open_features
from trainshed.images.settings import Train
from trainshed.records import Dataset

STATISTICS_SAMPLE = 128  # The first rows; `prepare` has put them in a random order.
FEATURE_LENGTH = 16


class Frozen(CrossEntropy):
    """Its data set is what `embed` has made, and its model is the last layer alone."""

    train: Embedded
    val: Embedded

    def __init__(self, dataset: Dataset, model: ModelSettings, settings: Train) -> None:
        reader = reader_settings(dataset)
        super().__init__(
            dataset, model, settings, (reader["image_size"], reader["image_size"], reader["channels"])
        )
        self.train, self.val = open_features(dataset, "train"), open_features(dataset, "val")

    def build(self) -> keras.Model:
        return last_layer(self.train.features[:STATISTICS_SAMPLE], self.head.classes)

    def on_backbone(self, trained: keras.Model) -> keras.Model:
        return _joined(build_backbone(self.model_settings, self.shape), trained)

    def train_batch(self, rows: Rows, epoch: int) -> Batch:
        return np.asarray(self.train.features[rows]), self.train.labels[rows]

    def val_batch(self, rows: Rows) -> Batch:
        return np.asarray(self.val.features[rows]), self.val.labels[rows]


class FineTuned(OnPixels):
    sample: NDArray[np.float32] | None = None

    def build(self) -> keras.Model:
        assert self.model_settings.backbone
        backbone = build_backbone(self.model_settings, self.shape)
        for variable in backbone.trainable_variables:
            setattr(variable, LR_SHARE, self.model_settings.backbone.backbone_lr_share)
        if self.sample is None:  # The model that is exported must be centred as the one that was trained.
            self.sample = np.stack(list(map(embedder(backbone), self.train.pixels[:STATISTICS_SAMPLE])))
        return _joined(backbone, last_layer(self.sample, self.head.classes))


def last_layer(sample: NDArray[np.float32], classes: int) -> keras.Model:
    """Centres the features and brings them to one length, so that one `train.lr` suits every backbone."""
    mean = sample.mean(axis=0, dtype=np.float64)
    scale = FEATURE_LENGTH / (np.sqrt(np.square(sample - mean).sum(axis=1).mean()) or 1)
    features = keras.Input(mean.shape)
    centred = layers.Rescaling(float(scale), (-mean * scale).tolist(), dtype="float32")(features)
    # From zero: random weights would be noise that a few photos cannot undo, and that spoils the backbone.
    return keras.Model(features, layers.Dense(classes, kernel_initializer="zeros")(centred))


def _joined(backbone: keras.Model, last: keras.Model) -> keras.Model:
    return keras.Model(backbone.input, last(backbone.output))
