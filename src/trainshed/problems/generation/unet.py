"""The UNet: noisy images, times and labels in, a velocity for each pixel out.

Checkpoints store the names of its layers and variables, so those must not change.
"""

import math
from typing import Any

import keras
import tensorflow as tf
from keras.layers import Conv2D, Dense

from trainshed.problems.generation.unet_settings import UNet

EPSILON = 1e-6  # Flax's. Keras's group norm has 1e-3.
MAX_PERIOD = 10_000


def unet(input_shape: tuple[int, ...], num_classes: int, **options: Any) -> keras.Model:
    return Network(UNet(**options), input_shape[-1], num_classes)


class ClassEmbedding(keras.layers.Layer):  # type: ignore[misc]
    def __init__(self, rows: int, width: int, name: str) -> None:
        super().__init__(name=name)
        self.shape = rows, width

    def build(self, _: object) -> None:
        initializer = keras.initializers.RandomNormal(stddev=1)  # As large as the time's encoding beside it.
        self.embedding = self.add_weight(self.shape, initializer, name="embedding")

    def call(self, labels: tf.Tensor) -> tf.Tensor:
        return keras.ops.take(self.embedding, labels, axis=0)


class GroupNorm(keras.layers.Layer):  # type: ignore[misc]
    """Group normalisation with Flax's variable names, computed in float32."""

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
        mean, mean_square = self._group_mean(features), self._group_mean(tf.square(features))
        factor = self.scale * tf.math.rsqrt(tf.nn.relu(mean_square - tf.square(mean)) + EPSILON)
        return tf.cast(features * factor + (self.bias - mean * factor), self.compute_dtype)

    def _group_mean(self, values: tf.Tensor) -> tf.Tensor:
        """Return, for each channel, the mean over its group and all pixels."""
        size = self.channels // self.groups
        means = tf.reduce_mean(tf.reshape(tf.reduce_mean(values, (1, 2)), (-1, self.groups, size)), 2, True)
        return tf.reshape(tf.tile(means, (1, 1, size)), (-1, 1, 1, self.channels))


class Upsample(keras.layers.Layer):  # type: ignore[misc]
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


class Block(keras.layers.Layer):  # type: ignore[misc]
    """A residual block of two convolutions, conditioned on the time and the class."""

    def __init__(self, settings: UNet, width: int, name: str, changes_width: bool = False) -> None:
        super().__init__(name=name)
        self.norm_first, self.scales = settings.norm_first, settings.conditioning == "scale_shift"
        self.gn1, self.gn2 = GroupNorm(settings.groups, "gn1"), GroupNorm(settings.groups, "gn2")
        self.conv1 = Conv2D(width, settings.kernel, padding="same", name="conv1")
        self.conv2 = Conv2D(width, settings.kernel, padding="same", name="conv2")
        self.cond_proj = Dense(2 * width if self.scales else width, name="cond_proj")
        self.skip_conv = Conv2D(width, 1, name="skip_conv") if changes_width else None

    def call(self, features: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
        inner = self._convolve(features, self.gn1, self.conv1)
        shift = self.cond_proj(condition)[:, None, None]
        if self.scales:
            scale, shift = tf.split(shift, 2, axis=-1)
            inner *= 1 + scale
        inner = self._convolve(inner + shift, self.gn2, self.conv2)
        return inner + (self.skip_conv(features) if self.skip_conv else features)

    def _convolve(self, features: tf.Tensor, norm: GroupNorm, convolve: Conv2D) -> tf.Tensor:
        if self.norm_first:
            return convolve(tf.nn.silu(norm(features)))
        return tf.nn.silu(norm(convolve(features)))


class Network(keras.Model):  # type: ignore[misc]
    def __init__(self, settings: UNet, channels: int, classes: int) -> None:
        super().__init__(name="unet", autocast=False)  # Half precision would blur the times.
        self.time_width, self.time_scale = settings.time_width, settings.time_scale
        self.class_emb = ClassEmbedding(classes + 1, settings.class_width, "class_emb")
        self.cond_proj1 = Dense(settings.cond_widths[0], tf.nn.silu, name="cond_proj1")
        self.cond_proj2 = Dense(settings.cond_widths[1], tf.nn.silu, name="cond_proj2")
        full, half, quarter = settings.widths
        self.at_full_size = [
            Block(settings, full, "down1_block1", changes_width=True),
            Block(settings, full, "down1_block2"),
        ]
        downs = {"down2": half, "down3": quarter}
        self.steps_down = [
            Conv2D(width, settings.down_kernel, strides=2, padding="same", name=f"{name}_stride")
            for name, width in downs.items()
        ]
        self.blocks_down = [Block(settings, width, f"{name}_block1") for name, width in downs.items()]
        ups = dict(zip(settings.steps_up, (half, full), strict=True))
        self.steps_up = [
            Upsample(width, settings.up_kernel, f"{name}_transpose") for name, width in ups.items()
        ]
        self.blocks_up = [
            Block(settings, width, f"{name}_block1", changes_width=True) for name, width in ups.items()
        ]
        self.out_gn = GroupNorm(settings.groups, "out_gn")
        self.out_conv = Conv2D(
            channels, settings.out_kernel, padding="same", kernel_initializer="zeros", name="out_conv"
        )

    def call(self, inputs: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> tf.Tensor:
        features, times, labels = inputs
        condition = self._condition(times, labels)
        for block in self.at_full_size:
            features = block(features, condition)
        skips = []
        for step, block in zip(self.steps_down, self.blocks_down, strict=True):
            skips.append(features)
            features = block(step(features), condition)
        for step, block in zip(self.steps_up, self.blocks_up, strict=True):
            features = block(tf.concat([step(features), skips.pop()], axis=-1), condition)
        return self.out_conv(tf.nn.silu(self.out_gn(features)))

    def _condition(self, times: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        class_embedding = self.class_emb(labels)
        time_embedding = encode_times(times, self.time_width or class_embedding.shape[-1], self.time_scale)
        time_embedding = tf.cast(time_embedding, class_embedding.dtype)
        joined = (
            tf.concat([time_embedding, class_embedding], axis=-1)
            if self.time_width
            else time_embedding + class_embedding
        )
        return self.cond_proj2(self.cond_proj1(joined))


def encode_times(times: tf.Tensor, width: int, scale: float) -> tf.Tensor:
    """Return sinusoidal encodings: sines, then cosines, then the time itself if the width is odd."""
    waves = width // 2
    frequencies = tf.constant([MAX_PERIOD ** (-wave / waves) for wave in range(waves)], tf.float32)
    angles = scale * times[:, None] * frequencies
    return tf.concat([tf.sin(angles), tf.cos(angles), times[:, None]], axis=1)[:, :width]
