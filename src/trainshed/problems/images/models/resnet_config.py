"""What a checkpoint's JSON files say of its ResNet, in timm's words or in transformers'."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import FiniteFloat, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from trainshed.errors import InputError
from trainshed.records import Pretrained


@dataclass(frozen=True)
class Plan:
    depths: tuple[PositiveInt, ...]  # The blocks of each stage.
    bottleneck: bool


@dataclass(frozen=True)
class Scaling:
    """The network takes (pixel * factor - mean) / std. The defaults are torchvision's."""

    factor: PositiveFloat = 1 / 255
    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)


PLANS = {
    "resnet18": Plan((2, 2, 2, 2), bottleneck=False),
    "resnet34": Plan((3, 4, 6, 3), bottleneck=False),
    "resnet50": Plan((3, 4, 6, 3), bottleneck=True),
    "resnet101": Plan((3, 4, 23, 3), bottleneck=True),
    "resnet152": Plan((3, 8, 36, 3), bottleneck=True),
}
# Other values change what the network computes, and leave its tensors as they are.
PLAIN = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
    "model_args": {},
}


def refusal(pretrained: Pretrained, cause: str) -> InputError:
    return InputError(
        f"{pretrained} {cause}. Give a plain ResNet, such as timm/resnet18.a1_in1k or microsoft/resnet-50."
    )


def read_plan(pretrained: Pretrained) -> Plan:
    config = _read(pretrained, "config.json")
    kind = config.get("architecture") or config.get("model_type")
    if kind is None:
        raise InputError(
            f'{pretrained}: its config.json names no network, as in {{"architecture": "resnet18"}}.'
        )
    if kind not in ("resnet", *PLANS):
        raise refusal(pretrained, f"is a {kind}")
    for name, plain in PLAIN.items():
        if config.get(name, plain) != plain:
            raise refusal(pretrained, f"has {name}={json.dumps(config[name])}")
    if kind in PLANS:
        return PLANS[kind]
    given = {"depths": config.get("depths"), "bottleneck": config.get("layer_type") != "basic"}
    try:
        return TypeAdapter(Plan).validate_python(given)
    except ValidationError:
        raise refusal(pretrained, f"has depths={json.dumps(given['depths'])}") from None


def read_scaling(pretrained: Pretrained) -> Scaling:
    config, processor = _read(pretrained, "config.json"), _read(pretrained, "preprocessor_config.json")
    timm = config.get("pretrained_cfg", config)
    given = {
        "factor": processor.get("rescale_factor") if processor.get("do_rescale", True) else 1,
        "mean": timm.get("mean", processor.get("image_mean")),
        "std": timm.get("std", processor.get("image_std")),
    }
    given |= {} if processor.get("do_normalize", True) else {"mean": (0, 0, 0), "std": (1, 1, 1)}
    try:
        return TypeAdapter(Scaling).validate_python(
            {name: value for name, value in given.items() if value is not None}
        )
    except ValidationError:
        raise refusal(
            pretrained, f"has the mean {given['mean']} and the std {given['std']}, not those of three colours"
        ) from None


def _read(pretrained: Pretrained, name: str) -> dict[str, Any]:
    file = pretrained.folder / name
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (TypeError, ValueError) as error:
        raise InputError(f"{pretrained}: its {name} is damaged ({error}).") from None
