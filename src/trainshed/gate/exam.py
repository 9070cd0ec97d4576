"""What a kind of problem gives the gate: today's test examples, raw, and a way to mark any model on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from trainshed.manifest import MANIFEST, Manifest
from trainshed.records import Dataset
from trainshed.served import Served

Rows = NDArray[np.int64]
Counts = NDArray[np.int64]  # How often each of the marked rows counts.


@dataclass(frozen=True)
class Marks:
    score: Callable[[str, Counts], float]  # Of a metric. NaN where these counts leave it undefined.
    unknown_classes: dict[str, int] = field(default_factory=dict)  # With their numbers of examples.
    # For each marked row, where the problem has them. The gate looks in them for classes that got worse.
    correct: NDArray[np.float64] | None = None
    predicted: NDArray[np.str_] | None = None
    losses: NDArray[np.float64] | None = None
    weights: NDArray[np.float64] | None = None
    among: Callable[[Sequence[str]], "Marks"] | None = None  # Its marks if it may choose only these classes.


@dataclass(frozen=True)
class Exam:
    digests: list[str]  # As in a model's examples.json.
    groups: list[str]  # Related examples are right or wrong together, so they are drawn together.
    mark: Callable[[Served, Rows], Marks]  # Raises ValueError if the model cannot read these examples.
    classes: list[str] = field(default_factory=list)  # Of each example, where the targets are classes.

    @classmethod
    def of(cls, dataset: Dataset, mark: Callable[[Served, Rows], Marks]) -> "Exam":
        """Take the examples from the manifest."""
        rows = Manifest.read(dataset.folder / MANIFEST).used_in("test")
        classes = [str(row.target) for row in rows] if dataset.classes else []
        return cls([row.digest for row in rows], [row.group for row in rows], mark, classes)
