"""The search space and the `search` section. No axis is built in full, so a huge one is cheap to refuse."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator, model_validator

from trainshed.settings import Settings

Point = dict[str, Any]  # A value for each axis, by the setting's key.

# Ray Tune's and Optuna's names for our settings.
OTHER_NAMES = {"num_samples": "trials", "n_trials": "trials", "mode": "direction", "n_jobs": "parallel"}


@dataclass(frozen=True)
class Choices:
    """An axis of listed values."""

    values: Sequence[Any]

    @property
    def count(self) -> int:
        return len(self.values)

    def value(self, index: int) -> Any:
        return self.values[index]

    def probes(self) -> Sequence[Any]:
        return self.values


@dataclass(frozen=True)
class Range:
    """An axis of evenly spaced numbers, which excludes `stop`."""

    start: Decimal
    stop: Decimal
    step: Decimal
    is_whole: bool

    @property
    def count(self) -> int:
        return max(math.ceil((self.stop - self.start) / self.step), 0)

    def value(self, index: int) -> float:
        value = self.start + index * self.step
        return int(value) if self.is_whole else float(value)

    def probes(self) -> Sequence[Any]:
        return self.value(0), self.value(self.count - 1)


@dataclass(frozen=True)
class Interval:
    """An axis of any number from `low` to `high`, both included."""

    low: float
    high: float
    is_log: bool
    is_whole: bool

    @property
    def count(self) -> float:
        return int(self.high - self.low) + 1 if self.is_whole else math.inf

    def value(self, index: int) -> int:
        return int(self.low) + index

    def probes(self) -> Sequence[Any]:
        # The third is not a whole number, so an integer setting refuses it.
        return self.low, self.high, *([] if self.is_whole else [self.low + (self.high - self.low) / math.e])


Axis = Choices | Range | Interval
Space = dict[str, Axis]


def count_points(space: Space) -> float:
    """Return the number of points, which is infinite with a continuous axis."""
    counts = [axis.count for axis in space.values()]
    return math.inf if math.inf in counts else math.prod(counts)


def grid(space: Space) -> Iterator[Point]:
    """Yield every point. The last axis changes fastest."""
    for indices in itertools.product(*(range(int(axis.count)) for axis in space.values())):
        yield {key: axis.value(index) for (key, axis), index in zip(space.items(), indices, strict=True)}


def probes(space: Space) -> Iterator[Point]:
    """Yield points to validate: each choice and each end once, beside the other axes' first values."""
    first = {key: axis.probes()[0] for key, axis in space.items()}
    yield first
    for key, axis in space.items():
        yield from (first | {key: value} for value in axis.probes()[1:])


class SearchSettings(Settings):
    """The `search` section."""

    recipe: str
    space: dict[str, Any] = {}
    sampler: Literal["grid", "random", "tpe"] = "grid"
    trials: PositiveInt = 20  # For `random` and `tpe`.
    max_trials: PositiveInt = 256
    seed: int = Field(0, ge=0, lt=2**32)
    metric: str = "val_loss"
    direction: Literal["auto", "minimize", "maximize"] = "auto"  # The config fills in the metric's own.
    prune: bool = False
    prune_after_trials: PositiveInt = 3
    prune_from_epoch: PositiveInt = 2
    parallel: PositiveInt | None = None
    cpus_per_trial: PositiveInt | None = None
    trials_per_gpu: PositiveInt = 1
    dask: str | None = None  # A scheduler's address.

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        if name := min(given.keys() & OTHER_NAMES.keys(), default=None):
            raise ValueError(f"search.{name} is called search.{OTHER_NAMES[name]} here")
        return given

    @field_validator("sampler", "direction", mode="before")
    @classmethod
    def _accept_usual_spellings(cls, given: Any) -> Any:
        word = given.lower() if isinstance(given, str) else given
        for stem in ("min", "max"):
            if word in (stem, f"{stem}imise"):
                return f"{stem}imize"
        return word

    @property
    def maximizes(self) -> bool:
        return self.direction == "maximize"
