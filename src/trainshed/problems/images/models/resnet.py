"""A residual network, sized to learn from random weights in a few epochs on a CPU."""

import keras
import numpy as np
from keras import layers

from trainshed.problems.images.models.padding import same_padding

STEM_OUTPUT_SIDE = 32
FINAL_MOMENTUM = 0.9
# Photos vary most in brightness, so its finer patterns come before those of colour.
COLOUR_COSTS = 1, 2.5, 2.8


def resnet(
    input_shape: tuple[int, ...], num_classes: int, widths: list[int], blocks: int, stem: str = "learned"
) -> keras.Model:
    images = keras.Input(input_shape)
    # Most of a network's time goes on its largest feature maps, so the stem shrinks them at once.
    shrink = input_shape[0] // STEM_OUTPUT_SIDE
    stride = max(shrink // 2, 1)
    if stem == "whitening":
        features = _whiten(images, widths[0], stride, pool=shrink >= 2)
    else:
        features = _convolve(images, widths[0], kernel=2 * stride + 1, stride=stride, pool=shrink >= 2)
    for width in widths[1:]:
        features = _convolve(features, width, pool=True)
        for _ in range(blocks):
            features = features + _convolve(_convolve(features, width), width)
    # Maxima are large, and unscaled they would make the first steps overconfident.
    features = layers.Rescaling(0.25)(layers.GlobalMaxPooling2D()(features))
    return keras.Model(images, layers.Dense(num_classes)(features))


class QuickBatchNorm(layers.BatchNormalization):  # type: ignore[misc]
    """Batch norm whose momentum rises from 0, so that a short run is not scored with initial statistics."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        self.momentum = self.add_weight(
            name="momentum",
            shape=(),
            initializer="zeros",
            trainable=False,
            autocast=False,
            aggregation="mean",
        )

    def call(self, inputs: keras.KerasTensor, training: bool = False) -> keras.KerasTensor:
        outputs = super().call(inputs, training)
        if training:
            self.momentum.assign(0.9 * self.momentum + 0.1 * FINAL_MOMENTUM)
        return outputs


def _whiten(images: keras.KerasTensor, width: int, stride: int, pool: bool) -> keras.KerasTensor:
    """Filter patches with fixed cosines, which are close to their principal components, and standardise that.

    It has nothing to learn, so no gradient passes through the largest feature maps.
    """
    side, channels = 2 * stride, images.shape[-1]
    along, across = (np.cos(np.pi * np.outer(range(n), np.arange(n) + 0.5) / n) for n in (side, channels))
    patterns = sorted(
        np.ndindex(side, side, channels), key=lambda each: (np.hypot(*each[:2]) + 0.5) * COLOUR_COSTS[each[2]]
    )
    filters = [np.einsum("i,j,k", along[y], along[x], across[c]) for y, x, c in patterns[: (width + 1) // 2]]
    kernel = np.stack([*filters, *np.negative(filters)], axis=-1)  # The activation drops what is negative.
    convolution = layers.Conv2D(kernel.shape[-1], side, stride, "same", use_bias=False, trainable=False)
    features = convolution(images)
    convolution.set_weights([kernel])
    if pool:
        features = layers.MaxPooling2D(padding="same")(features)
    return layers.Activation("silu")(QuickBatchNorm(center=False, scale=False)(features))


def _convolve(
    features: keras.KerasTensor, width: int, kernel: int = 3, stride: int = 1, pool: bool = False
) -> keras.KerasTensor:
    features, padding = same_padding(features, kernel)
    features = layers.Conv2D(width, kernel, stride, padding, use_bias=False)(features)
    if pool:
        features = layers.MaxPooling2D(padding="same")(features)
    return layers.Activation("silu")(QuickBatchNorm()(features))
