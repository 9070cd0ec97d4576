"""The settings of image classification, and of its packaged models."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from trainshed.data.images.augment import Augment
from trainshed.data.images.settings import Data as Data
from trainshed.engines.settings import ONEDNN, ClassWeights, TrainSettings
from trainshed.errors import InputError
from trainshed.problems.images.models.resnet_config import (
    ARCHITECTURES,
    is_transformers_encoder,
    read_architecture,
)
from trainshed.records import Pretrained
from trainshed.settings import Backbone, ModelSettings, Settings

TASK = "classification"
MAIN_METRIC = "accuracy"
PURPOSE = "classifies images", "train/mnist"
EXAMPLE_SIZE = "data.image_size"
AUTO_BACKBONE = "trainshed.problems.images.models.auto.backbone"

Widths = Annotated[list[PositiveInt], Field(min_length=1)]


class Train(TrainSettings):
    label_smoothing: float = Field(0, ge=0, lt=1)
    pixels: Literal["auto", "standardised", "raw"] = "auto"
    augment: Augment = Augment()
    class_weights: ClassWeights = None

    def ignored_settings(self, model: ModelSettings) -> list[str]:
        warnings = super().ignored_settings(model)
        if model.is_frozen and self.augment != Augment():
            warnings.append(
                "train.augment is not read: a frozen backbone sees each image once. Set model.frozen=false."
            )
        if model.backbone and self.pixels != "auto":
            warnings.append("train.pixels is not read: a pretrained backbone has its own normalisation.")
        return warnings


class PackagedModel(Settings):
    """The base of the packaged models' settings, which tunes oneDNN on their workers."""

    TUNING: ClassVar[dict[str, str]] = ONEDNN


class Mlp(PackagedModel):
    hidden: list[PositiveInt]


class ConvNet(PackagedModel):
    widths: Widths
    hidden: PositiveInt
    dropout: float = Field(ge=0, lt=1)


class ResNet(PackagedModel):
    widths: Widths
    blocks: NonNegativeInt
    stem: Literal["learned", "whitening"] = "learned"


class PretrainedResNet(Backbone, PackagedModel):
    @field_validator("pretrained")
    @classmethod
    def _names_weights(cls, name: str) -> str:
        if (network := name.lower().replace("-", "")) in ARCHITECTURES and not Path(name).is_dir():
            raise ValueError(f"names a network but not its weights; try timm/{network}.a1_in1k")
        return name

    def builder(self, pretrained: Pretrained, target: str) -> str:
        """A plain ResNet is rebuilt in Keras. Any other image encoder runs in PyTorch."""
        try:
            read_architecture(pretrained)
        except InputError:
            if not is_transformers_encoder(pretrained):
                raise
            return AUTO_BACKBONE
        return target


class Towers(PackagedModel):
    widths: Widths
    hidden: list[PositiveInt]
    dropout: float = Field(ge=0, lt=1)
