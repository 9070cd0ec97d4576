"""A multilayer perceptron on the flattened image."""

import keras
from keras import layers


def mlp(input_shape: tuple[int, ...], num_classes: int, hidden: list[int]) -> keras.Model:
    dense = [layers.Dense(width, activation="relu") for width in hidden]
    return keras.Sequential([keras.Input(input_shape), layers.Flatten(), *dense, layers.Dense(num_classes)])
