"""A plain convolutional network for small images."""

import keras
from keras import layers

from trainshed.problems.images.models.padding import same_padding


def convnet(
    input_shape: tuple[int, ...], num_classes: int, widths: list[int], hidden: int, dropout: float
) -> keras.Model:
    features = images = keras.Input(input_shape)
    for width in widths:
        features, padding = same_padding(features, 3)
        features = layers.Conv2D(width, 3, padding=padding, activation="relu")(features)
        features = layers.MaxPooling2D(padding="same")(features)
    features = layers.Dense(hidden, activation="relu")(layers.Flatten()(features))
    return keras.Model(images, layers.Dense(num_classes)(layers.Dropout(dropout)(features)))
