"""The network of the classic multi-GPU MNIST run, which is heavy enough to gain from several devices."""

import keras
from keras import layers


def towers(
    input_shape: tuple[int, ...], num_classes: int, widths: list[int], hidden: list[int], dropout: float
) -> keras.Model:
    first, *later = widths
    stack = [
        layers.Conv2D(first, 5, activation="relu"),
        layers.MaxPooling2D(),
        *(layers.Conv2D(width, 3, activation="relu") for width in later),
        layers.MaxPooling2D(),
        layers.Flatten(),
    ]
    for width in hidden:
        stack += [layers.Dense(width, activation="relu"), layers.Dropout(dropout)]
    return keras.Sequential([keras.Input(input_shape), *stack, layers.Dense(num_classes)])
