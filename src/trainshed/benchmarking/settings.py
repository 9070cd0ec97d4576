"""The `benchmark` settings."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from trainshed.engines.strategies import MOST_DEVICES, StrategyName
from trainshed.settings import Settings

Batch = Literal["per_device", "global"]


class Small(Settings):
    """Sizes for a CPU or for simulated devices. None keeps the general one."""

    batch_size: PositiveInt | None = None
    steps: int | None = Field(None, ge=2)
    held_out: PositiveInt | None = None


class BenchmarkSettings(Settings):
    recipe: str | None = None
    strategies: list[StrategyName] | None = Field(None, min_length=1)
    devices: list[Annotated[int, Field(ge=1, le=MOST_DEVICES)]] | None = Field(None, min_length=1)
    batches: list[Batch] = Field(["per_device", "global"], min_length=1)
    steps: int = Field(160, ge=2)
    warmup_steps: NonNegativeInt = 2
    repeats: int = Field(4, ge=2)
    held_out: PositiveInt = 10_000
    small: Small = Small()

    @field_validator("strategies", "devices", "batches", mode="before")
    @classmethod
    def _one_is_a_list_of_one(cls, given: Any) -> Any:
        return given if given is None or isinstance(given, list) else [given]
