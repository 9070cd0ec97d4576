"""A residual network, sized to learn from random weights in a few epochs on a CPU."""

import keras
from keras import layers

from trainshed.problems.images.models.padding import same_padding

STEM_OUTPUT_SIDE = 32
FINAL_MOMENTUM = 0.9


def resnet(input_shape: tuple[int, ...], num_classes: int, widths: list[int], blocks: int) -> keras.Model:
    images = keras.Input(input_shape)
    # Most of a network's time goes on its largest feature maps, so the stem shrinks them at once.
    shrink = input_shape[0] // STEM_OUTPUT_SIDE
    stride = max(shrink // 2, 1)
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


def _convolve(
    features: keras.KerasTensor, width: int, kernel: int = 3, stride: int = 1, pool: bool = False
) -> keras.KerasTensor:
    features, padding = same_padding(features, kernel)
    features = layers.Conv2D(width, kernel, stride, padding, use_bias=False)(features)
    if pool:
        features = layers.MaxPooling2D(padding="same")(features)
    return layers.Activation("silu")(QuickBatchNorm()(features))
