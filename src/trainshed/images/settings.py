"""The settings that only images have."""

from typing import Literal

from pydantic import Field

from trainshed.engines.settings import TrainSettings
from trainshed.settings import Settings
from trainshed.sources.settings import DataSettings

VALIDATION_METRICS = ("val_loss", "val_accuracy", "val_balanced_accuracy")
GATE_METRICS = ("test_accuracy", "test_balanced_accuracy", "test_loss")
TUNING: dict[str, str] = {}


class Data(DataSettings):
    reuses_earlier_results = True

    image_size: int = Field(128, ge=1, le=2048)
    channels: Literal[1, 3] = 3
    resize: Literal["crop", "stretch"] = "crop"
    max_unreadable_share: float = Field(0.05, ge=0, le=1)
    class_titles: dict[str, str] = {}


class Augment(Settings):
    flip: bool = False
    shift: float = Field(0, ge=0, le=0.5)


class Train(TrainSettings):
    label_smoothing: float = Field(0, ge=0, lt=1)
    pixels: Literal["auto", "standardised", "raw"] = "auto"
    augment: Augment = Augment()
