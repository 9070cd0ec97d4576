"""The Particle Flow Network of Komiske, Metodiev and Thaler (arXiv:1810.05165): F(sum of Phi(particle))."""

from collections.abc import Sequence

import keras
import tensorflow as tf
from keras import layers

# Of a batch's particles. One part's activations fit a core's cache, and the parts run side by side.
CPU_PARTS = 8


class ParticleFlowNetwork(keras.Model):  # type: ignore[misc]
    """Takes the real particles of all jets, one after another, and how many each jet has."""

    def __init__(self, phi: keras.Layer, f: keras.Layer) -> None:
        super().__init__()
        self.phi, self.f = phi, f

    def call(self, inputs: tuple[tf.Tensor, tf.Tensor], training: bool = False) -> tf.Tensor:
        particles, counts = inputs
        jets = tf.size(counts)
        owners = tf.repeat(tf.range(jets), counts)
        parts = CPU_PARTS if training and not tf.config.get_visible_devices("GPU") else 1
        sizes = (tf.size(owners) + tf.range(parts)) // parts
        sums = []
        for some, theirs in zip(
            *(tf.split(each, sizes, num=parts) for each in (particles, owners)), strict=True
        ):
            # In float32 whatever the precision: half of it cannot add up a hundred particles.
            latent = tf.cast(self.phi(some, training=training), tf.float32)
            # The sorted sum has the quicker gradient. It stops at the last jet that it meets.
            summed = tf.math.segment_sum(latent, theirs)
            sums.append(tf.pad(summed, [(0, jets - tf.shape(summed)[0]), (0, 0)]))
        return self.f(tf.add_n(sums), training=training)


def pfn(
    num_features: int,
    num_classes: int,
    phi_sizes: Sequence[int],
    f_sizes: Sequence[int],
    latent_dropout: float,
    f_dropouts: float | list[float],
) -> keras.Model:
    dropouts = f_dropouts if isinstance(f_dropouts, list) else [f_dropouts] * len(f_sizes)
    f = [keras.Input((phi_sizes[-1],)), layers.Dropout(latent_dropout)]
    for size, dropout in zip(f_sizes, dropouts, strict=True):
        f += [_dense(size), layers.Dropout(dropout)]
    phi = keras.Sequential([keras.Input((num_features,)), *map(_dense, phi_sizes)])
    # Logits: the softmax is applied with the loss, and in the exported graph.
    return ParticleFlowNetwork(phi, keras.Sequential([*f, layers.Dense(num_classes)]))


def _dense(size: int) -> keras.Layer:
    return layers.Dense(size, "relu", kernel_initializer="he_uniform")
