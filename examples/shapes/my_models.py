import keras
from keras import layers


def tiny(input_shape: tuple[int, ...], num_classes: int, width: int) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input(input_shape),
            layers.Conv2D(width, 5, padding="same", activation="relu"),
            layers.GlobalMaxPooling2D(),
            layers.Dense(num_classes),
        ]
    )
