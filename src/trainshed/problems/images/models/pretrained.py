"""Rebuilds a PyTorch ResNet checkpoint as a Keras network, from raw pixels to pooled features."""

import re

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from trainshed.errors import InputError, list_some
from trainshed.problems.images.models.padding import same_padding
from trainshed.problems.images.models.resnet_config import read_architecture, read_scaling, unsupported
from trainshed.records import Pretrained

UNUSED = re.compile(r"(fc|classifier)\..*|.*\.num_batches_tracked")
# For each of transformers' layers, timm's prefix and its index within a shortcut.
TIMM_LAYERS = {"convolution": ("conv", 0), "normalization": ("bn", 1)}
PYTORCH_EPSILON = 1e-5
BATCH_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")  # In Keras's order.


def backbone(input_shape: tuple[int, ...], pretrained: Pretrained) -> keras.Model:
    architecture, scaling, weights = (
        read_architecture(pretrained),
        read_scaling(pretrained),
        Weights(pretrained),
    )
    images = keras.Input(input_shape)
    colours = images if input_shape[-1] == 3 else layers.Concatenate()([images] * 3)
    mean, std = np.array(scaling.mean), np.array(scaling.std)
    features = layers.Rescaling((scaling.factor / std).tolist(), (-mean / std).tolist())(colours)
    features = layers.ReLU()(_convolve(features, weights, "conv1", "bn1", side=7, stride=2))
    # After a ReLU, a border of zeros never wins a maximum.
    features = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(features))
    for stage, depth in enumerate(architecture.depths, 1):
        for block in range(depth):
            stride = 2 if stage > 1 and block == 0 else 1
            features = _block(features, weights, f"layer{stage}.{block}", stride, architecture.bottleneck)
    weights.check_all_taken()
    return keras.Model(images, layers.GlobalAveragePooling2D()(features))


class Weights:
    """A checkpoint's tensors under timm's names. Each is taken once, so leftovers reveal another network."""

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained = pretrained
        files = sorted(pretrained.folder.glob("model*.safetensors"))
        if not files:
            raise InputError(
                f"{pretrained} has no model.safetensors, and only PyTorch reads its other files. "
                "Save the weights with safetensors.torch.save_file, and give that folder."
            )
        try:
            stored = {name: tensor for file in files for name, tensor in load_file(file).items()}
        except SafetensorError as error:
            raise InputError(f"{pretrained}: its weights are damaged ({error}). Fetch them again.") from None
        self.remaining = {
            _timm_name(name): (name, tensor) for name, tensor in stored.items() if not UNUSED.fullmatch(name)
        }

    def take(self, name: str, *shape: int | None) -> NDArray[np.float32]:
        """Remove and return a tensor, checking its shape. An axis of None may have any length."""
        if name not in self.remaining:
            raise unsupported(self.pretrained, f"lacks the tensor that timm calls {name}")
        as_stored, tensor = self.remaining.pop(name)
        if tensor.ndim != len(shape) or any(
            side not in (None, found) for side, found in zip(shape, tensor.shape, strict=True)
        ):
            wanted = ", ".join(str(side or "any") for side in shape)
            raise unsupported(self.pretrained, f"has {as_stored} in the shape {tensor.shape}, not ({wanted})")
        return tensor.astype(np.float32)

    def check_all_taken(self) -> None:
        if surplus := sorted(as_stored for as_stored, _ in self.remaining.values()):
            raise unsupported(
                self.pretrained, f"has tensors that its ResNet has no place for: {list_some(surplus)}"
            )


def _block(
    features: keras.KerasTensor, weights: Weights, name: str, stride: int, bottleneck: bool
) -> keras.KerasTensor:
    shortcut = features
    steps = [(1, 1), (3, stride), (1, 1)] if bottleneck else [(3, stride), (3, 1)]
    for number, step in enumerate(steps, 1):
        if number > 1:
            features = layers.ReLU()(features)
        features = _convolve(features, weights, f"{name}.conv{number}", f"{name}.bn{number}", *step)
    width = features.shape[-1]
    if stride > 1 or shortcut.shape[-1] != width:
        shortcut = _convolve(
            shortcut, weights, f"{name}.downsample.0", f"{name}.downsample.1", 1, stride, width
        )
    return layers.ReLU()(features + shortcut)


def _convolve(
    features: keras.KerasTensor,
    weights: Weights,
    convolution_name: str,
    norm_name: str,
    side: int,
    stride: int,
    width: int | None = None,
) -> keras.KerasTensor:
    kernel = weights.take(f"{convolution_name}.weight", width, features.shape[-1], side, side)
    if stride > 1 and side > 1:  # Keras's "same" would pad the far edge more, and PyTorch pads both alike.
        features = layers.ZeroPadding2D(side // 2)(features)
    features, padding = same_padding(features, side) if stride == 1 else (features, "valid")
    convolution = layers.Conv2D(
        len(kernel), side, stride, padding, use_bias=False, kernel_initializer="zeros"
    )
    # Never trained: a few photos give worse statistics than those that the checkpoint has.
    norm = layers.BatchNormalization(epsilon=PYTORCH_EPSILON, trainable=False)
    features = norm(convolution(features))
    convolution.set_weights([kernel.transpose(2, 3, 1, 0)])
    norm.set_weights([weights.take(f"{norm_name}.{name}", len(kernel)) for name in BATCH_NORM_TENSORS])
    return features


def _timm_name(name: str) -> str:
    """Translate a tensor's name from transformers' scheme to timm's. Other names stay."""
    if stem := re.fullmatch(r"(?:resnet\.)?embedder\.embedder\.(convolution|normalization)\.(\w+)", name):
        return f"{TIMM_LAYERS[stem[1]][0]}1.{stem[2]}"
    inner = re.fullmatch(
        r"(?:resnet\.)?encoder\.stages\.(\d+)\.layers\.(\d+)\.(?:layer\.(\d+)|shortcut)"
        r"\.(convolution|normalization)\.(\w+)",
        name,
    )
    if inner is None:
        return name
    stage, block, step, kind, tensor = inner.groups()
    prefix, shortcut_index = TIMM_LAYERS[kind]
    layer = f"{prefix}{int(step) + 1}" if step else f"downsample.{shortcut_index}"
    return f"layer{int(stage) + 1}.{block}.{layer}.{tensor}"
