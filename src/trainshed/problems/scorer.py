"""`Scorer`, the hook that says how a problem's examples are put to a model, and what its answers are worth.

Its defaults are those for a table. classification/, regression.py and multilabel.py have its subclasses.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.frames import example_digests, open_frame
from trainshed.data.manifest import MANIFEST, Row, rows_used_in
from trainshed.data.prepared import reader_settings
from trainshed.data.settings import Role
from trainshed.data.sources.fetch import Files
from trainshed.engines.batches import Rows
from trainshed.errors import InputError
from trainshed.problems.interface import Counts, ExampleScores, Metric
from trainshed.problems.problem import EXAMPLES, LOWER_IS_BETTER
from trainshed.records import Dataset, Split

Outputs = NDArray[Any]  # A model's outputs, with one row for each example.


class Servable(Protocol):
    """A model as it is served, whether or not it is registered yet."""

    @property
    def metadata(self) -> dict[str, Any]: ...

    @property
    def data(self) -> Path:
        """The folder that is served."""

    def load(self) -> Any:
        """Return its predictor, whose `predict` takes raw input."""


@dataclass(frozen=True)
class Scoring:
    """What a `Scorer` is made from."""

    dataset: Dataset
    split: Split
    metrics: Mapping[str, Metric] = field(default_factory=dict)  # The problem's `METRICS`.
    settings: Any = None  # The `evaluate` section, in the task of that name.
    evaluators: Mapping[str, Any] = field(default_factory=dict)  # The registered models that it names.
    data: Any = None  # The `data` section and the source's files, where raw test examples are scored.
    files: Mapping[Role, Files] = field(default_factory=dict)


class Scorer:
    """Scores models on one split. `evaluate`, the gate, a search's ranking and `audit` all go through it."""

    batch_size = 1024
    standard_metrics: tuple[str, ...] = ()  # Those that `score` computes besides the problem's `METRICS`.
    main_metric = "loss"  # Unless the problem names another.
    baseline_name = "a constant"
    reuses_outputs = False  # Whether `evaluate` may skip what the same model has answered before.

    def __init__(self, scoring: Scoring) -> None:
        self.scoring, self.dataset, self.split = scoring, scoring.dataset, scoring.split

    @cached_property
    def examples(self) -> list[Row]:
        """The split's rows of the manifest. The `rows` that the methods take are positions in it."""
        return list(rows_used_in(self.dataset.folder / MANIFEST, self.split))

    @cached_property
    def table(self) -> pd.DataFrame:
        return open_frame(self.dataset, self.split)

    @cached_property
    def _reader(self) -> dict[str, Any]:
        return reader_settings(self.dataset)

    @cached_property
    def weights(self) -> NDArray[np.float64] | None:
        return None

    def inputs(self, rows: Rows) -> Any:
        """Return these examples as a caller would send them to the served model."""
        return self.table.iloc[rows].drop(columns=self._reader["target"])

    def targets(self, rows: Rows) -> Any:
        """Return the first argument of the problem's `METRICS`."""
        return self.table[self._reader["target"]].iloc[rows].reset_index(drop=True)

    def digests(self, model: Servable) -> list[str]:
        """Return the examples' digests as `model` would have recorded them, had it been trained on them."""
        theirs, ours = model.metadata, self._reader
        if self.dataset.task:
            is_alike = theirs["task"] == self.dataset.task
            if not is_alike or (theirs["task"] != "multilabel" and theirs["target"] != ours["target"]):
                raise ValueError(f"it is a {theirs['task']} model of {theirs['target']}")
            if missing := [name for name in theirs["columns"] if name not in self.table]:
                raise ValueError(f"it needs the column {missing[0]}")
            if theirs["columns"].keys() != ours["columns"].keys():
                return example_digests(self.table[list(theirs["columns"])], ours["files"])
        return [row.digest for row in self.examples]

    def cache_keys(self, model: Servable) -> list[str]:
        """Return, for each example, a digest of all that the model's output for it depends on."""
        return self.digests(model)

    def predict(self, predictor: Any, rows: Rows) -> Outputs:
        """Return a loaded model's outputs for one batch. Raise ValueError if it cannot take them."""
        return np.asarray(predictor.predict(self.inputs(rows)))

    def outputs_at_hand(self, model: Servable) -> dict[int, Any]:
        """Return, by row, the outputs that `evaluate` can have for less than `predict` costs."""
        return {}

    def predict_prepared(self, predictor: Any, rows: Rows) -> Outputs:
        """Like `predict`, for `audit` and for validation, where the source may not be at hand."""
        return self.predict(predictor, rows)

    def output_width(self, model: Servable) -> int:
        """Return how many numbers `predict` gives a row, or 0 if a model may not refuse single rows."""
        return 0

    def score(self, model: Servable, outputs: Outputs, rows: Rows) -> ExampleScores:
        """Return the per-example results. A row of NaN in `outputs` is one that the model refused."""
        return ExampleScores(self.with_own_metrics(rows, lambda: outputs), weights=self.weights_of(rows))

    def baseline(self) -> dict[str, float]:
        """Return the scores of a trivial model, by metric."""
        return {}

    def calibrate(self, model: Servable) -> dict[str, Any]:
        """Return the settings to serve the model with, which its `load` gets. The split is "val"."""
        return {}

    def more_metrics(self, model: Servable, outputs: Outputs) -> dict[str, float]:
        """Return figures to log beside the metrics, under their full names. The gate does not use them."""
        return {}

    def report(self, model: Servable, outputs: Outputs, folder: Path) -> None:
        """Write tables and plots of the test results into `folder`."""

    def weights_of(self, rows: Rows) -> NDArray[np.float64] | None:
        return None if self.weights is None else self.weights[rows]

    def with_own_metrics(
        self,
        rows: Rows,
        predictions: Callable[[], Any],
        standard: Callable[[str, Counts], float] = lambda name, counts: np.nan,
    ) -> Callable[[str, Counts], float]:
        """Return a function that computes any metric on a resample: one of `METRICS`, or else `standard`."""

        @functools.cache
        def resampler(name: str) -> Callable[[Counts], float]:
            metric = self.scoring.metrics[name]
            return _resampler(name, metric, self.targets(rows), predictions(), self.weights_of(rows))

        def score(metric: str, counts: Counts) -> float:
            name = metric.removeprefix("test_")
            return resampler(name)(counts) if name in self.scoring.metrics else standard(name, counts)

        return score

    def best_of(self, *candidates: Callable[[str, Counts], float]) -> dict[str, float]:
        """Return each metric's best score among trivial models."""
        ones, best = np.ones(len(self.examples), np.int64), {}
        for name in dict.fromkeys([*self.standard_metrics, *self.scoring.metrics]):
            own = self.scoring.metrics.get(name)
            is_greater = own.greater_is_better if own else name not in LOWER_IS_BETTER
            best[name] = float(
                (np.fmax if is_greater else np.fmin).reduce([each(name, ones) for each in candidates])
            )
        return best


def _resampler(
    name: str, metric: Metric, targets: Any, predictions: Any, weights: NDArray[np.float64] | None
) -> Callable[[Counts], float]:
    takes_weights = weights is not None and "sample_weight" in inspect.signature(metric.function).parameters
    whole = metric.function(targets, predictions, **({"sample_weight": weights} if takes_weights else {}))
    base = np.ones(len(targets)) if weights is None else weights
    if np.shape(whole) == base.shape:
        values = np.asarray(whole, np.float64)
        return lambda counts: float(np.average(values, weights=counts * base))
    if np.shape(whole) or np.asarray(whole).dtype.kind not in "biuf":
        raise InputError(
            f"The metric {name} should return a number, or one for each example, and returns "
            f"{type(whole).__name__} of shape {np.shape(whole)}. A right one:\n\n{EXAMPLES['METRICS']}"
        )

    def on_resample(counts: Counts) -> float:
        if (counts == 1).all():
            return float(whole)
        taken = np.repeat(np.arange(len(counts)), counts)
        options = {"sample_weight": base[taken]} if takes_weights else {}
        try:
            return float(metric.function(_take(targets, taken), _take(predictions, taken), **options))
        except (ValueError, ZeroDivisionError):  # It worked on all rows, so this resample lacks a class.
            return np.nan

    return on_resample


def _take(values: Any, rows: Rows) -> Any:
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.iloc[rows].reset_index(drop=True)
    return values[rows] if isinstance(values, np.ndarray) else [values[row] for row in rows]
