"""The Particle Flow Network of Komiske, Metodiev and Thaler (arXiv:1810.05165): F(sum of Phi(particle))."""

from collections.abc import Sequence

import keras
import tensorflow as tf
from keras import layers

# A batch's particles are split so that a chunk's activations fit a core's cache, and chunks run in parallel.
CPU_CHUNKS = 8


class ParticleFlowNetwork(keras.Model):  # type: ignore[misc]
    """Takes the real particles of all jets, one after another, and how many each jet has."""

    def __init__(self, phi: keras.Layer, f: keras.Layer) -> None:
        super().__init__()
        self.phi, self.f = phi, f

    def call(self, inputs: tuple[tf.Tensor, tf.Tensor], training: bool = False) -> tf.Tensor:
        particles, counts = inputs
        jets = tf.size(counts)
        jet_ids = tf.repeat(tf.range(jets), counts)
        chunks = CPU_CHUNKS if training and not tf.config.get_visible_devices("GPU") else 1
        sizes = (tf.size(jet_ids) + tf.range(chunks)) // chunks
        sums = []
        split = [tf.split(each, sizes, num=chunks) for each in (particles, jet_ids)]
        for chunk, chunk_ids in zip(*split, strict=True):
            # Always sum in float32: half precision cannot add up a hundred particles.
            latent = tf.cast(self.phi(chunk, training=training), tf.float32)
            # The sorted sum has the quicker gradient. It stops at the last jet that it meets.
            summed = tf.math.segment_sum(latent, chunk_ids)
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
    # It gives logits. The softmax is applied with the loss, and in the exported graph.
    return ParticleFlowNetwork(phi, keras.Sequential([*f, layers.Dense(num_classes)]))


def _dense(size: int) -> keras.Layer:
    return layers.Dense(size, "relu", kernel_initializer="he_uniform")
