"""The interface between the pipeline and a kind of problem: its steps, and the records that they exchange.

A problem is a package, named by `data.problem`. Its `settings` module has the classes `Data` and `Train`;
`VALIDATION_METRICS` for searches and `GATE_METRICS` for the gate, each a dict from a name to "minimize" or
"maximize" with the default first; and `TUNING`, environment variables that make its workers faster. It may
name the `EXAMPLE_SIZE`, the setting to lower when memory runs out. The other modules hold its steps:

    data       prepare(files, data, out) -> Dataset                       in the flow's process
    embed      embed(dataset, devices, model, ...) -> Dataset             on a worker, for a frozen backbone
    train      fit(dataset, devices, model, train, seed, ...) -> Model    on each worker; the chief's counts
               objective(dataset, model, train, seed) -> Objective        on each worker, for a benchmark
    evaluate   evaluate(model, dataset, devices, out) -> Scores           on a worker
               evaluation_set(files, data, dataset, ...) -> EvaluationSet on a worker, for the gate
               audit(model, dataset, features, sheet) -> Audit            on a worker, for `trainshed audit`
    predictor  package(model) -> Packaging                                in the flow's process
               predict(request) -> Inputs                                 for `trainshed predict`
    publish    publish(model, scores, dataset, name) -> files             for the Hugging Face Hub

`fit` writes what is served under `out / SERVED`, with an `examples.json` that lists the digests of its
"train" and "val" examples. The gate leaves those out of a comparison.

If `settings` has a class `Evaluate`, `evaluate` also gets `settings`, and each registered model that those
name. A problem whose `Train` derives from `FinetuneSettings` belongs to the `finetune` flow. Its `prepare`
also gets `pretrained` and runs on a worker. It needs `publish`, and no `objective` or `VALIDATION_METRICS`.
"""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from trainshed import serving
from trainshed.cache.dependencies import import_audited
from trainshed.cache.keys import find_module
from trainshed.data.manifest import MANIFEST, Manifest
from trainshed.errors import InputError
from trainshed.problems.registered import RegisteredModel, Rows
from trainshed.records import Dataset
from trainshed.settings import Direction, Settings

STEP_MODULES = {
    "prepare": "data",
    "embed": "embed",
    **dict.fromkeys(("fit", "objective"), "train"),
    **dict.fromkeys(("evaluate", "evaluation_set", "audit"), "evaluate"),
    **dict.fromkeys(("package", "predict"), "predictor"),
    "publish": "publish",
}
SERVING = Path(serving.__file__).parent
CLASSIFIER_FIELDS = ("input", "label", "probability")
Counts = NDArray[np.int64]  # How often each scored row appears in a resample.


@dataclass(frozen=True)
class Step:
    """One function of a problem, which is named here and imported only where it runs."""

    problem: str
    name: str

    @property
    def module(self) -> str:
        return f"{package_of(self.problem)}.{STEP_MODULES[self.name]}"

    def exists(self) -> bool:
        """Look for the function in its module's source, since importing it may load a framework."""
        spec = find_module(self.module)
        nodes = ast.walk(ast.parse(Path(spec.origin).read_bytes())) if spec and spec.origin else ()
        return any(
            (getattr(node, "asname", None) or node.name) in (self.name, "*")
            for node in nodes
            if isinstance(node, ast.FunctionDef | ast.alias)
        )

    @property
    def function(self) -> str:
        return f"{self.module}:{self.name}"

    def load(self) -> Callable[..., Any]:
        return import_audited(self.function)


@dataclass(frozen=True)
class Packaging:
    """What a problem puts into a registered model."""

    loader: Path  # An MLflow pyfunc loader module. The sibling modules that it imports go with it.
    data: Path
    inputs: dict[str, str] | None  # Column name to MLflow type; `[]` after a type makes it an array.
    outputs: dict[str, str]
    example: Any  # Lists by column, or an array.
    libraries: list[str]  # By import name.
    metadata: dict[str, Any]


@dataclass(frozen=True)
class Request:
    """What `trainshed predict` was given."""

    path: Path | None  # A file, a folder or a table.
    options: dict[str, str]  # What the command line gives in place of a path, by option name.
    metadata: dict[str, Any]  # The registered model's.
    scratch: Path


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
    """One model's per-example results, from which the gate computes a metric on any resample."""

    score: Callable[[str, Counts], float]  # Computes a metric by name. NaN where it is undefined.
    unknown_classes: dict[str, int] = field(default_factory=dict)  # With their numbers of examples.
    # For each scored row, where the problem has them. The gate looks in them for classes that got worse.
    correct: NDArray[np.float64] | None = None
    predicted: NDArray[np.str_] | None = None
    losses: NDArray[np.float64] | None = None
    weights: NDArray[np.float64] | None = None
    # Scores the model again as if it could predict only these classes.
    restricted_to: Callable[[Sequence[str]], "ExampleScores"] | None = None


@dataclass(frozen=True)
class EvaluationSet:
    """The test examples on which the gate compares registered models."""

    digests: list[str]  # As in a model's examples.json.
    groups: list[str]  # Related examples are right or wrong together, so they are resampled together.
    # Raises ValueError if the model cannot read these examples.
    score_model: Callable[[RegisteredModel, Rows], ExampleScores]
    classes: list[str] = field(default_factory=list)  # Of each example, where the targets are classes.

    @classmethod
    def of(
        cls, dataset: Dataset, score_model: Callable[[RegisteredModel, Rows], ExampleScores]
    ) -> "EvaluationSet":
        """Build the set from the test rows of the manifest."""
        rows = Manifest.read(dataset.folder / MANIFEST).used_in("test")
        classes = [str(row.target) for row in rows] if dataset.classes else []
        return cls([row.digest for row in rows], [row.group for row in rows], score_model, classes)


@dataclass(frozen=True)
class Finding:
    """An example whose label is probably wrong."""

    input: str
    label: str
    suggested: str
    score: float  # The estimated probability that the label is wrong.
    split: str


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]  # The highest score first.
    examples: int  # How many were checked.
    notes: list[str]  # How they were checked, and what limits that.


class EvaluateSettings(Settings):
    """The base of each problem's `evaluate` settings."""

    registered_models: ClassVar[tuple[str, ...]] = ()  # The settings that may name one.

    def check(self, signature: list[dict[str, Any]], data: Any) -> None:
        """Refuse one of `registered_models` by the inputs in its MLflow signature, before any training."""


def declared_metrics(
    settings: Any, name: Literal["GATE_METRICS", "VALIDATION_METRICS"]
) -> dict[str, Direction]:
    """Return the metrics in a problem's settings module, each with the direction in which it is better."""
    metrics = getattr(settings, name, None)
    if not (metrics and isinstance(metrics, dict) and set(metrics.values()) <= set(get_args(Direction))):
        split = "test" if name == "GATE_METRICS" else "val"
        raise InputError(
            f"{settings.__name__}.{name} must say which way each metric is better, "
            f'as in {{"{split}_rmse": "minimize", "{split}_r2": "maximize"}}.'
        )
    return metrics


def package_of(problem: str) -> str:
    """Return the package behind a value of `data.problem`. Registered models store those values."""
    return re.sub(r"^trainshed\.(?=\w+$)", "trainshed.problems.", problem)


def unreadable_item(id_fields: dict[str, Any], error: Exception) -> Item:
    """Return an item that raises `error` when it is read, so that only its own row fails."""

    def read() -> dict[str, Any]:
        raise error

    return Item(id_fields, read)
