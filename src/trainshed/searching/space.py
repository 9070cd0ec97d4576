"""The axes of a search. None is ever built in full, so a huge one costs nothing until it is refused."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

Point = dict[str, Any]  # A value for each axis, by the setting's key.


@dataclass(frozen=True)
class Choices:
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
    """Up to `stop`, but without it."""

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
    """With both ends."""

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
        # With a fraction, which a setting of whole numbers refuses.
        return self.low, self.high, *([] if self.is_whole else [self.low + (self.high - self.low) / math.e])


Axis = Choices | Range | Interval
Space = dict[str, Axis]


def size_of(space: Space) -> float:
    counts = [axis.count for axis in space.values()]
    return math.inf if math.inf in counts else math.prod(counts)


def grid(space: Space) -> Iterator[Point]:
    """The last axis changes fastest."""
    for indices in itertools.product(*(range(int(axis.count)) for axis in space.values())):
        yield {key: axis.value(index) for (key, axis), index in zip(space.items(), indices, strict=True)}


def probes(space: Space) -> Iterator[Point]:
    """Each choice and each end once, beside the other axes' first values."""
    first = {key: axis.probes()[0] for key, axis in space.items()}
    yield first
    for key, axis in space.items():
        yield from (first | {key: value} for value in axis.probes()[1:])
