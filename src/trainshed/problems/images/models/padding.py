"""Same-size padding for the packaged networks' convolutions."""

import keras
from keras import layers


def same_padding(features: keras.KerasTensor, kernel: int) -> tuple[keras.KerasTensor, str]:
    """Return the input and the `padding` with which an odd kernel keeps the feature map's size.

    A map smaller than the kernel is padded here, or oneDNN would take its reference kernel for the gradient.
    """
    if min(features.shape[1:3]) >= kernel:
        return features, "same"
    return layers.ZeroPadding2D(kernel // 2)(features), "valid"
