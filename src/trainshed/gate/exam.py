"""What a kind of problem gives the gate: today's test examples, raw, and a way to mark any model on them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from trainshed.served import Served

Rows = NDArray[np.int64]
Counts = NDArray[np.int64]  # How often each of the marked rows counts.


@dataclass(frozen=True)
class Marks:
    score: Callable[[str, Counts], float]  # Of a metric. NaN where these counts leave it undefined.
    unknown_classes: dict[str, int] = field(default_factory=dict)  # With their numbers of examples.


@dataclass(frozen=True)
class Exam:
    digests: list[str]  # As in a model's examples.json.
    groups: list[str]  # Related examples are right or wrong together, so they are drawn together.
    mark: Callable[[Served, Rows], Marks]  # Raises ValueError if the model cannot read these examples.
