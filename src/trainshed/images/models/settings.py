"""The settings of the packaged models, apart from them so that checking a config loads no framework."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from trainshed.engines.settings import Backbone
from trainshed.images.models.resnet_config import read_plan
from trainshed.records import Pretrained
from trainshed.settings import Settings

Widths = Annotated[list[PositiveInt], Field(min_length=1)]


class Mlp(Settings):
    hidden: list[PositiveInt]


class ConvNet(Settings):
    widths: Widths
    hidden: PositiveInt
    dropout: float = Field(ge=0, lt=1)


class ResNet(Settings):
    widths: Widths
    blocks: NonNegativeInt


class PretrainedResNet(Backbone):
    def check(self, pretrained: Pretrained) -> None:
        read_plan(pretrained)


class Towers(Settings):
    widths: Widths
    hidden: list[PositiveInt]
    dropout: float = Field(ge=0, lt=1)
