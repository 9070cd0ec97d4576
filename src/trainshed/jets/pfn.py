"""The Particle Flow Network of Komiske, Metodiev and Thaler (arXiv:1810.05165): F(sum of Phi(particle))."""

from collections.abc import Sequence

import keras
import tensorflow as tf
from keras import layers


class ParticleFlowNetwork(keras.Model):  # type: ignore[misc]
    """Takes the real particles of all jets, one after another, and how many each jet has."""

    def __init__(self, phi: keras.Layer, f: keras.Layer) -> None:
        super().__init__()
        self.phi, self.f = phi, f

    def call(self, inputs: tuple[tf.Tensor, tf.Tensor], training: bool = False) -> tf.Tensor:
        particles, counts = inputs
        jets = tf.size(counts)
        # In float32 whatever the precision: half of it cannot add up a hundred particles.
        latent = tf.cast(self.phi(particles, training=training), tf.float32)
        # The sorted sum has the quicker gradient. It leaves out empty jets at the end.
        summed = tf.math.segment_sum(latent, tf.repeat(tf.range(jets), counts))
        summed = tf.pad(summed, [(0, jets - tf.shape(summed)[0]), (0, 0)])
        return self.f(summed, training=training)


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
