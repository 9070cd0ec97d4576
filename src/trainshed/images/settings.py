"""The settings that only images have."""

from typing import Literal

from pydantic import Field

from trainshed.engines.settings import ModelSettings, TrainSettings
from trainshed.picture_sets.settings import Augment
from trainshed.picture_sets.settings import Data as Data

VALIDATION_METRICS = {"val_loss": "minimize", "val_accuracy": "maximize", "val_balanced_accuracy": "maximize"}
GATE_METRICS = {"test_accuracy": "maximize", "test_balanced_accuracy": "maximize", "test_loss": "minimize"}
EXAMPLE_SIZE = "data.image_size"
TUNING: dict[str, str] = {}


class Train(TrainSettings):
    label_smoothing: float = Field(0, ge=0, lt=1)
    pixels: Literal["auto", "standardised", "raw"] = "auto"
    augment: Augment = Augment()

    def unread_by(self, model: ModelSettings) -> list[str]:
        warnings = super().unread_by(model)
        if model.is_frozen and self.augment != Augment():
            warnings.append(
                "train.augment is not read: a frozen backbone sees each picture once. Set model.frozen=false."
            )
        if model.backbone and self.pixels != "auto":
            warnings.append("train.pixels is not read: a pretrained backbone has its own mean and spread.")
        return warnings
