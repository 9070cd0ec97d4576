"""A ResNet's tensors, under the names that timm and torchvision give them."""

import re

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from trainshed.errors import InputError, some_of
from trainshed.images.models.resnet_config import refusal
from trainshed.records import Pretrained

UNUSED = re.compile(r"(fc|classifier)\..*|.*\.num_batches_tracked")
KINDS = {"convolution": ("conv", 0), "normalization": ("bn", 1)}


class Weights:
    """Each is taken once, so that what is left over shows a network of another make."""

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
        self.left = {
            _timm_name(name): (name, tensor) for name, tensor in stored.items() if not UNUSED.fullmatch(name)
        }

    def take(self, name: str, *shape: int | None) -> NDArray[np.float32]:
        """A side of None may have any length."""
        if name not in self.left:
            raise refusal(self.pretrained, f"lacks the tensor that timm calls {name}")
        as_stored, tensor = self.left.pop(name)
        if tensor.ndim != len(shape) or any(
            side not in (None, found) for side, found in zip(shape, tensor.shape, strict=True)
        ):
            wanted = ", ".join(str(side or "any") for side in shape)
            raise refusal(self.pretrained, f"has {as_stored} in the shape {tensor.shape}, not ({wanted})")
        return tensor.astype(np.float32)

    def check_all_taken(self) -> None:
        if surplus := sorted(as_stored for as_stored, _ in self.left.values()):
            raise refusal(
                self.pretrained, f"has tensors that its ResNet has no place for: {some_of(surplus)}"
            )


def _timm_name(name: str) -> str:
    if stem := re.fullmatch(r"(?:resnet\.)?embedder\.embedder\.(convolution|normalization)\.(\w+)", name):
        return f"{KINDS[stem[1]][0]}1.{stem[2]}"
    inner = re.fullmatch(
        r"(?:resnet\.)?encoder\.stages\.(\d+)\.layers\.(\d+)\.(?:layer\.(\d+)|shortcut)"
        r"\.(convolution|normalization)\.(\w+)",
        name,
    )
    if inner is None:
        return name
    stage, block, step, kind, tensor = inner.groups()
    word, place_in_shortcut = KINDS[kind]
    layer = f"{word}{int(step) + 1}" if step else f"downsample.{place_in_shortcut}"
    return f"layer{int(stage) + 1}.{block}.{layer}.{tensor}"
