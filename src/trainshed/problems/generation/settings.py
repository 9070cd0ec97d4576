"""The settings of image generation. Checking them loads no framework."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from trainshed.data.images.augment import Augment
from trainshed.data.images.settings import Data as Data
from trainshed.engines.settings import TrainSettings
from trainshed.problems.interface import EvaluateSettings

PURPOSE = "generates images", "train/unet"
EXAMPLE_SIZE = "data.image_size"


class Train(TrainSettings):
    label_dropout: float = Field(0.1, ge=0, lt=1)
    average_decay: float = Field(0.999, ge=0, lt=1)
    times: Literal["uniform", "logit_normal"] = "uniform"
    noise_at: Literal[0, 1] = 0  # The time at which the network sees pure noise.
    augment: Augment = Augment()


class Evaluate(EvaluateSettings):
    registered_models: ClassVar[tuple[str, ...]] = ("judge",)

    guidance: float = Field(2, ge=0, le=20)
    steps: PositiveInt = Field(16, le=1000)
    judge: str | None = Field(None, min_length=1)
    samples: PositiveInt = Field(1000, le=100_000)
    judge_range: list[float] = Field([0, 1], min_length=2, max_length=2)

    @model_validator(mode="after")
    def _black_is_not_white(self) -> Self:
        if self.judge_range[0] == self.judge_range[1]:
            raise ValueError("evaluate.judge_range gives the values of black and white, as in [0,255]")
        return self

    def check(self, signature: list[dict[str, Any]], data: Any) -> None:
        from trainshed.problems.generation.evaluator import EvaluatorInputs  # It imports pandas.

        EvaluatorInputs(signature, (data.image_size, data.image_size, data.channels))
