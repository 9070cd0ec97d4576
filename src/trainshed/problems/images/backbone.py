"""Builds a pretrained Keras backbone."""

from typing import Any

import keras
import tensorflow as tf

from trainshed.engines.building import build_model
from trainshed.settings import ModelSettings


def build_backbone(model: ModelSettings, shape: tuple[int, ...]) -> keras.Model:
    return build_model(model, keras.Model, input_shape=shape, pretrained=model.pretrained)


def embedder(backbone: keras.Model) -> Any:
    """Return a graph that embeds one image. In a batch, the last bits could depend on its position."""
    # The weights become constants. With variables, oneDNN would take its reference kernel for one image.
    weights = [
        [variable.numpy() for variable in variables]
        for variables in (backbone.trainable_variables, backbone.non_trainable_variables)
    ]

    def embed(image: tf.Tensor) -> tf.Tensor:
        features, _ = backbone.stateless_call(*weights, tf.cast(image[None], tf.float32), training=False)
        return tf.cast(features[0], tf.float32)

    signature = [tf.TensorSpec(backbone.input_shape[1:], tf.uint8)]
    return tf.function(embed, input_signature=signature, autograph=False)
