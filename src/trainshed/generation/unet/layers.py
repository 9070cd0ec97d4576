"""Layers whose weights have Flax's names and layout, where Keras's own differ."""

import math

import keras
import tensorflow as tf

EPSILON = 1e-6  # Flax's. Keras's group norm has 1e-3.
LONGEST_PERIOD = 10_000


class ClassEmbedding(keras.layers.Layer):  # type: ignore[misc]
    def __init__(self, rows: int, width: int, name: str) -> None:
        super().__init__(name=name)
        self.shape = rows, width

    def build(self, _: object) -> None:
        start = keras.initializers.RandomNormal(stddev=1)  # As large as the time's encoding beside it.
        self.embedding = self.add_weight(self.shape, start, name="embedding")

    def call(self, labels: tf.Tensor) -> tf.Tensor:
        return keras.ops.take(self.embedding, labels, axis=0)


class GroupNorm(keras.layers.Layer):  # type: ignore[misc]
    def __init__(self, groups: int, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.groups = groups

    def build(self, shape: tuple[int, ...]) -> None:
        self.channels = shape[-1]
        self.groups = math.gcd(self.groups, self.channels)
        self.scale = self.add_weight((self.channels,), "ones", name="scale", autocast=False)
        self.bias = self.add_weight((self.channels,), "zeros", name="bias", autocast=False)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        features = tf.cast(features, tf.float32)
        mean, mean_square = self._by_group(features), self._by_group(tf.square(features))
        factor = self.scale * tf.math.rsqrt(tf.nn.relu(mean_square - tf.square(mean)) + EPSILON)
        return tf.cast(features * factor + (self.bias - mean * factor), self.compute_dtype)

    def _by_group(self, values: tf.Tensor) -> tf.Tensor:
        """For each channel, the mean over its group and all pixels."""
        size = self.channels // self.groups
        means = tf.reduce_mean(tf.reshape(tf.reduce_mean(values, (1, 2)), (-1, self.groups, size)), 2, True)
        return tf.reshape(tf.tile(means, (1, 1, size)), (-1, 1, 1, self.channels))


class StepUp(keras.layers.Layer):  # type: ignore[misc]
    """A transposed convolution that doubles the size."""

    def __init__(self, width: int, kernel: int, name: str) -> None:
        super().__init__(name=name)
        self.width, self.side = width, kernel

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight((self.side, self.side, shape[-1], self.width), name="kernel")
        self.bias = self.add_weight((self.width,), "zeros", name="bias")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        # Flax slides the kernel over the spread-out input as it is. TensorFlow mirrors it, and swaps
        # its input and output channels.
        kernel = tf.transpose(tf.reverse(self.kernel, (0, 1)), (0, 1, 3, 2))
        return keras.ops.conv_transpose(features, kernel, strides=2, padding="same") + self.bias


def encode_times(times: tf.Tensor, width: int, scale: float) -> tf.Tensor:
    """Sines, then cosines, then the time itself if the width is odd."""
    waves = width // 2
    frequencies = tf.constant([LONGEST_PERIOD ** (-wave / waves) for wave in range(waves)], tf.float32)
    angles = scale * times[:, None] * frequencies
    return tf.concat([tf.sin(angles), tf.cos(angles), times[:, None]], axis=1)[:, :width]
