"""The settings of jet tagging, and of the Particle Flow Network. Checking them loads no framework."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from trainshed.data.settings import DataSettings
from trainshed.engines.settings import ClassWeights, TrainSettings
from trainshed.settings import Settings

TASK = "classification"
MAIN_METRIC = "auc"
PURPOSE = "classifies jets", "train/jets"
# oneDNN prepares its kernels anew for each shape, and every batch has another number of particles.
TUNING = {"TF_ENABLE_ONEDNN_OPTS": "0"}
DropoutRate = Annotated[float, Field(ge=0, lt=1)]


class Data(DataSettings):
    column_roles: ClassVar[tuple[str, ...]] = ("particles", "label", "weight", "split")
    layout_reader = "trainshed.problems.jets.layout:report_layout"

    features: Literal["jet", "generic"] = "jet"
    pad_value: float = 0
    signal: str | None = None  # Which of two classes is the signal.
    class_titles: dict[str, str] = {}


class Train(TrainSettings):
    class_weights: ClassWeights = None


class Pfn(Settings):
    # It splits a batch over the cores itself, so threads inside each operation would only get in the way.
    TUNING: ClassVar[dict[str, str]] = {"TF_NUM_INTRAOP_THREADS": "1"}

    phi_sizes: list[PositiveInt] = Field(min_length=1)
    f_sizes: list[PositiveInt]
    latent_dropout: DropoutRate
    f_dropouts: DropoutRate | list[DropoutRate]

    @model_validator(mode="after")
    def _a_dropout_for_each_layer(self) -> Self:
        if isinstance(self.f_dropouts, list) and len(self.f_dropouts) != len(self.f_sizes):
            raise ValueError(
                f"model.f_dropouts has {len(self.f_dropouts)} rate(s) and model.f_sizes has "
                f"{len(self.f_sizes)} layer(s). Give one rate for each layer, or one number for all"
            )
        return self
