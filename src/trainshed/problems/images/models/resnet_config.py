"""Reads a ResNet's architecture and input normalisation from a timm or transformers config."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import FiniteFloat, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from trainshed.errors import InputError
from trainshed.records import Pretrained


@dataclass(frozen=True)
class Architecture:
    depths: tuple[PositiveInt, ...]  # The number of blocks in each stage.
    bottleneck: bool


@dataclass(frozen=True)
class Scaling:
    """The network takes (pixel * factor - mean) / std. The defaults are torchvision's."""

    factor: PositiveFloat = 1 / 255
    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)


ARCHITECTURES = {
    "resnet18": Architecture((2, 2, 2, 2), bottleneck=False),
    "resnet34": Architecture((3, 4, 6, 3), bottleneck=False),
    "resnet50": Architecture((3, 4, 6, 3), bottleneck=True),
    "resnet101": Architecture((3, 4, 23, 3), bottleneck=True),
    "resnet152": Architecture((3, 8, 36, 3), bottleneck=True),
}
# Other values change what the network computes, and leave its tensors as they are.
REQUIRED_OPTIONS = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
    "model_args": {},
}


def unsupported(pretrained: Pretrained, cause: str) -> InputError:
    return InputError(
        f"{pretrained} {cause}. Give a plain ResNet, such as timm/resnet18.a1_in1k, "
        "or an image encoder in transformers' format, such as facebook/dinov2-small."
    )


def is_transformers_encoder(pretrained: Pretrained) -> bool:
    """Return whether the config is that of a transformers model that takes images."""
    config = _read(pretrained, "config.json")
    takes_images = not config.keys().isdisjoint(("image_size", "num_channels", "patch_size", "vision_config"))
    return takes_images and config.get("model_type") not in (None, "timm_wrapper")


def read_architecture(pretrained: Pretrained) -> Architecture:
    config = _read(pretrained, "config.json")
    kind = config.get("architecture") or config.get("model_type")
    if kind is None:
        raise InputError(
            f'{pretrained}: its config.json names no network, as in {{"architecture": "resnet18"}}.'
        )
    if kind not in ("resnet", *ARCHITECTURES):
        raise unsupported(pretrained, f"is a {kind}")
    for name, required in REQUIRED_OPTIONS.items():
        if config.get(name, required) != required:
            raise unsupported(pretrained, f"has {name}={json.dumps(config[name])}")
    if kind in ARCHITECTURES:
        return ARCHITECTURES[kind]
    given = {"depths": config.get("depths"), "bottleneck": config.get("layer_type") != "basic"}
    try:
        return TypeAdapter(Architecture).validate_python(given)
    except ValidationError:
        raise unsupported(pretrained, f"has depths={json.dumps(given['depths'])}") from None


def read_scaling(pretrained: Pretrained) -> Scaling:
    config, processor = _read(pretrained, "config.json"), _read(pretrained, "preprocessor_config.json")
    timm = config.get("pretrained_cfg", config)
    given = {
        "factor": processor.get("rescale_factor") if processor.get("do_rescale", True) else 1,
        "mean": timm.get("mean", processor.get("image_mean")),
        "std": timm.get("std", processor.get("image_std")),
    }
    if not processor.get("do_normalize", True):
        given |= {"mean": (0, 0, 0), "std": (1, 1, 1)}
    try:
        return TypeAdapter(Scaling).validate_python(
            {name: value for name, value in given.items() if value is not None}
        )
    except ValidationError:
        raise unsupported(
            pretrained, f"has the mean {given['mean']} and the std {given['std']}, not those of three colours"
        ) from None


def _read(pretrained: Pretrained, name: str) -> dict[str, Any]:
    file = pretrained.folder / name
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (TypeError, ValueError) as error:
        raise InputError(f"{pretrained}: its {name} is damaged ({error}).") from None
