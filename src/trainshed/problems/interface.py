"""The types that a problem's hooks take and return. docs/reference/problems.md describes the hooks.

The other two parts of the interface are `Run`, in engines/run.py, and `Scorer`, in scorer.py.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from trainshed.settings import Settings

CLASSIFIER_OUTPUTS = {"label": "string", "probability": "double", "probabilities": "double[]"}
CLASSIFIER_FIELDS = ("input", "label", "probability")
Counts = NDArray[np.int64]  # How often each scored row appears in a resample.


@dataclass(frozen=True)
class Metric:
    """A score of a problem's own, for `METRICS`.

    `function(targets, predictions)` returns a number, or one number for each example, which are averaged.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    greater_is_better: bool


@dataclass(frozen=True)
class Signature:
    """What a registered model takes and gives."""

    inputs: dict[str, str] | None  # Column name to MLflow type; `[]` after a type makes it an array.
    outputs: dict[str, str]
    example: Any = None  # Lists by column, or an array. It travels with the model, so it must be made up.
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """What `trainshed predict` was given."""

    path: Path | None  # A file, a folder or a table.
    options: dict[str, str]  # What the command line gives in place of a path, by option name.
    metadata: dict[str, Any]  # The registered model's.
    scratch: Path
    read: Callable[[Path], Any] | None = None  # The problem's `read`, if it has one.


@dataclass(frozen=True)
class Item:
    id_fields: dict[str, Any]  # The first fields of its output row, which identify it.
    read: Callable[[], dict[str, Any]]  # One row of the model's input. Raises InputError or OSError.


@dataclass(frozen=True)
class Inputs:
    """The rows to predict, which are read lazily and in batches."""

    items: Iterable[Item]
    total: int
    batch_size: int
    fields: tuple[str, ...]  # The fields of an output row with a prediction.


@dataclass(frozen=True)
class ExampleScores:
    """One model's per-example results, from which a metric can be computed on any resample."""

    score: Callable[[str, Counts], float]  # Computes a metric by name. NaN where it is undefined.
    unknown_classes: dict[str, int] = field(default_factory=dict)  # With their numbers of examples.
    # For each scored row, where the problem has them. The gate looks in them for classes that got worse.
    correct: NDArray[np.float64] | None = None
    predicted: NDArray[np.str_] | None = None
    losses: NDArray[np.float64] | None = None
    weights: NDArray[np.float64] | None = None
    # Scores the model again as if it could predict only these classes.
    restricted_to: Callable[[Sequence[str]], "ExampleScores"] | None = None


class EvaluateSettings(Settings):
    """The base of each problem's `evaluate` settings."""

    registered_models: ClassVar[tuple[str, ...]] = ()  # The settings that may name one.

    def check(self, signature: list[dict[str, Any]], data: Any) -> None:
        """Refuse one of `registered_models` by the inputs in its MLflow signature, before any training."""


def unreadable_item(id_fields: dict[str, Any], error: Exception) -> Item:
    """Return an item that raises `error` when it is read, so that only its own row fails."""

    def read() -> dict[str, Any]:
        raise error

    return Item(id_fields, read)
