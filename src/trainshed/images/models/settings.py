"""The settings of the packaged models, apart from them so that checking a config loads no framework."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from trainshed.engines.settings import ONEDNN, Backbone
from trainshed.images.models.resnet_config import PLANS, read_plan
from trainshed.records import Pretrained
from trainshed.settings import Settings

Widths = Annotated[list[PositiveInt], Field(min_length=1)]


class Packaged(Settings):
    TUNING: ClassVar[dict[str, str]] = ONEDNN


class Mlp(Packaged):
    hidden: list[PositiveInt]


class ConvNet(Packaged):
    widths: Widths
    hidden: PositiveInt
    dropout: float = Field(ge=0, lt=1)


class ResNet(Packaged):
    widths: Widths
    blocks: NonNegativeInt


class PretrainedResNet(Backbone, Packaged):
    @field_validator("pretrained")
    @classmethod
    def _is_more_than_a_network(cls, name: str) -> str:
        if (network := name.lower().replace("-", "")) in PLANS and not Path(name).is_dir():
            raise ValueError(f"names a network but not its weights; try timm/{network}.a1_in1k")
        return name

    def check(self, pretrained: Pretrained) -> None:
        read_plan(pretrained)


class Towers(Packaged):
    widths: Widths
    hidden: list[PositiveInt]
    dropout: float = Field(ge=0, lt=1)
