"""The settings of image classification, and of its packaged models."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from trainshed.data.images.augment import Augment
from trainshed.data.images.settings import Data as Data
from trainshed.engines.settings import ONEDNN, TrainSettings
from trainshed.problems.images.models.resnet_config import ARCHITECTURES, read_architecture
from trainshed.records import Pretrained
from trainshed.settings import Backbone, ModelSettings, Settings

VALIDATION_METRICS = {"val_loss": "minimize", "val_accuracy": "maximize", "val_balanced_accuracy": "maximize"}
GATE_METRICS = {"test_accuracy": "maximize", "test_balanced_accuracy": "maximize", "test_loss": "minimize"}
EXAMPLE_SIZE = "data.image_size"
TUNING: dict[str, str] = {}

Widths = Annotated[list[PositiveInt], Field(min_length=1)]


class Train(TrainSettings):
    label_smoothing: float = Field(0, ge=0, lt=1)
    pixels: Literal["auto", "standardised", "raw"] = "auto"
    augment: Augment = Augment()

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


class PretrainedResNet(Backbone, PackagedModel):
    @field_validator("pretrained")
    @classmethod
    def _names_weights(cls, name: str) -> str:
        if (network := name.lower().replace("-", "")) in ARCHITECTURES and not Path(name).is_dir():
            raise ValueError(f"names a network but not its weights; try timm/{network}.a1_in1k")
        return name

    def check(self, pretrained: Pretrained) -> None:
        read_architecture(pretrained)


class Towers(PackagedModel):
    widths: Widths
    hidden: list[PositiveInt]
    dropout: float = Field(ge=0, lt=1)
