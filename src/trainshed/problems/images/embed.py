"""Builds a pretrained Keras backbone, and embeds images with it."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from trainshed.engines.building import build_model
from trainshed.engines.keras.devices import start
from trainshed.problems.images.features import write_features
from trainshed.records import Dataset, Devices
from trainshed.settings import ModelSettings


def embed(dataset: Dataset, devices: Devices, model: ModelSettings, **folders: Any) -> Dataset:
    start(devices, 0)
    backbone = build_backbone(model, tuple(dataset.example_shape))
    return write_features(embedder(backbone), __name__, dataset, devices, model, **folders)


def build_backbone(model: ModelSettings, shape: tuple[int, ...]) -> keras.Model:
    return build_model(model, keras.Model, input_shape=shape, pretrained=model.pretrained)


def embedder(backbone: keras.Model) -> Callable[[NDArray[np.uint8]], NDArray[np.float32]]:
    """Return a function that embeds one image. In a batch, the last bits could depend on its position."""
    # The weights become constants. With variables, oneDNN would take its reference kernel for one image.
    weights = [
        [variable.numpy() for variable in variables]
        for variables in (backbone.trainable_variables, backbone.non_trainable_variables)
    ]

    def embed(image: tf.Tensor) -> tf.Tensor:
        features, _ = backbone.stateless_call(*weights, tf.cast(image[None], tf.float32), training=False)
        return tf.cast(features[0], tf.float32)

    signature = [tf.TensorSpec(backbone.input_shape[1:], tf.uint8)]
    graph = tf.function(embed, input_signature=signature, autograph=False)
    return lambda image: np.asarray(graph(np.asarray(image)))
