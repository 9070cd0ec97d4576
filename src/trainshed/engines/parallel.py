"""The `parallel` settings, and the `train` settings of the PyTorch loop."""

import math
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from trainshed.engines.settings import TrainSettings
from trainshed.engines.strategies import MOST_DEVICES, TIMEOUT_SECONDS
from trainshed.settings import Settings

REST = -1  # A stage that takes an even share of the layers which the others leave.
PASSES_FOR_EACH_STAGE = 4  # Keeps a pipeline's stages idle for under a fifth of the time.


class ParallelSettings(Settings):
    replicas: PositiveInt = 1
    layers_per_stage: list[int] | None = None
    shard_optimizer: bool = False
    device: Literal["auto", "cpu"] = "auto"
    ipu_config: str | None = None
    timeout_seconds: float = Field(TIMEOUT_SECONDS, ge=2, le=86_400)

    @property
    def stages(self) -> int:
        return len(self.layers_per_stage or ()) or 1

    @property
    def processes(self) -> int:
        return self.replicas * self.stages

    @field_validator("layers_per_stage", mode="before")
    @classmethod
    def _counts_of_layers(cls, given: Any) -> Any:
        if given is not None and not (
            isinstance(given, list) and all(type(count) is int and count >= REST for count in given)
        ):
            raise ValueError("should list the layers of each stage, as in [3,7,7,7], or be null")
        return given

    @model_validator(mode="after")
    def _not_too_many(self) -> Self:
        if self.processes > MOST_DEVICES:
            raise ValueError(
                f"parallel.replicas={self.replicas} of {self.stages} stage(s) needs {self.processes} "
                f"devices, and the most is {MOST_DEVICES}"
            )
        return self


class FinetuneSettings(TrainSettings):
    epochs: int = Field(2, ge=0)
    batch_size: PositiveInt = 12
    lr: PositiveFloat = 3e-5
    schedule: Literal["constant", "cosine", "linear"] = "linear"  # type: ignore[assignment]
    patience: PositiveInt | None = None
    checkpoint_seconds: float = Field(600, ge=0)  # BERT-Large's is 4 GB.
    max_grad_norm: PositiveFloat | None = 1.0
    recompute: bool = False
    compile: bool = False

    def rows_at_once(self, replicas: int, stages: int) -> int:
        share = self.batch_size // replicas
        default = math.ceil(share / (PASSES_FOR_EACH_STAGE * stages)) if stages > 1 else share
        return min(self.micro_batch_size or default, share)

    def that_shape_the_model(self) -> dict[str, Any]:
        return {name: value for name, value in super().that_shape_the_model().items() if name != "recompute"}
