"""Any image encoder that transformers' `AutoModel` loads, from raw pixels to one vector of features."""

import inspect
import textwrap
from typing import Any

import torch
from torch import nn
from transformers import AutoModel

from trainshed.errors import InputError, list_some
from trainshed.problems.images.models.resnet_config import read_scaling
from trainshed.records import Pretrained


def backbone(input_shape: tuple[int, ...], pretrained: Pretrained) -> nn.Module:
    try:
        model, loaded = AutoModel.from_pretrained(
            pretrained.folder,
            dtype=torch.float32,
            output_loading_info=True,
            local_files_only=True,
            trust_remote_code=False,
        )
    except MemoryError:
        raise
    except Exception as error:  # Each library under transformers raises its own kinds.
        raise InputError(f"{pretrained} cannot be loaded. {textwrap.shorten(str(error), 300)}") from error
    missing = sorted(loaded["missing_keys"])
    if lacking := [name for name in missing if "pooler" not in name]:
        raise InputError(f"{pretrained} lacks {len(lacking)} weight(s): {list_some(lacking)}.")
    # A classifier's checkpoint has no pooler, and transformers would give it a random one.
    encoder = Encoder(getattr(model, "vision_model", model), pretrained, has_pooler=not missing).eval()
    try:
        with torch.no_grad():
            encoder(torch.zeros(1, *input_shape))
    except (RuntimeError, TypeError, ValueError, AttributeError) as error:
        size = getattr(encoder.network.config, "image_size", None)
        advice = f" Set data.image_size={size}." if size and size != input_shape[-1] else ""
        raise InputError(
            f"{pretrained} does not encode images of {input_shape[-1]} pixels: "
            f"{textwrap.shorten(str(error), 200).rstrip('.')}.{advice}"
        ) from error
    return encoder


class Encoder(nn.Module):
    factor: torch.Tensor
    offset: torch.Tensor

    def __init__(self, network: Any, pretrained: Pretrained, has_pooler: bool) -> None:
        super().__init__()
        self.network, self.has_pooler = network, has_pooler
        if hasattr(network.config, "mask_ratio"):  # A masked autoencoder would hide most of each image.
            network.config.mask_ratio = 0
        takes = inspect.signature(network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
        scaling = read_scaling(pretrained)
        mean, std = (torch.tensor(each)[:, None, None] for each in (scaling.mean, scaling.std))
        self.register_buffer("factor", scaling.factor / std)
        self.register_buffer("offset", -mean / std)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        # The sum also gives a grey image three channels.
        output = self.network(pixel_values=pixels * self.factor + self.offset, **self.options)
        pooled = getattr(output, "pooler_output", None) if self.has_pooler else None
        states: torch.Tensor = output.last_hidden_state
        if states.ndim == 4:
            return states.mean(dim=(2, 3)) if pooled is None else pooled.flatten(1)
        # The first token sums the image up, and the patches' mean keeps what is small and local.
        return torch.cat([states[:, 0] if pooled is None else pooled.flatten(1), states.mean(dim=1)], dim=1)

    def train(self, mode: bool = True) -> "Encoder":
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()  # A few photos give worse statistics than those that the checkpoint has.
        return self
