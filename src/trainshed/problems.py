"""Finds the code for a kind of problem, so that flows and tasks never name one.

A problem is a package, named by `data.problem`, with these modules:

    settings   the classes `Data` and `Train`; the `VALIDATION_METRICS` that a search can rank by and the
               `GATE_METRICS`, the default first, each a dict from a name to "minimize" or "maximize"; and
               `TUNING`: environment variables that make its workers quicker. It may name the `EXAMPLE_SIZE`:
               the setting to lower when memory runs out
    prepare    prepare(files, data, out) -> Dataset                       in the flow's process
    embed      embed(dataset, devices, model, ...) -> Dataset             on a worker, for a frozen backbone
    objective  objective(dataset, model, train, seed) -> Objective        on each worker, for a benchmark
    fit        fit(dataset, devices, model, train, seed, ...) -> Model    on each worker; the chief's counts
    evaluate   evaluate(model, dataset, devices, out) -> Scores           on a worker
    package    package(model) -> Packaging                                in the flow's process
    exam       exam(files, data, dataset, devices) -> Exam                on a worker, for the gate
    predict    predict(request) -> Inputs                                 for `trainshed predict`
    audit      audit(model, dataset, features, sheet) -> Audit            on a worker, for `trainshed audit`

If `settings` has a class `Evaluate`, `evaluate` also gets `settings`, and each registered model that those
name, as a `Served`.

A problem whose `Train` derives from `FinetuneSettings` belongs to the `finetune` flow. Its `prepare` also
gets `pretrained` and runs on a worker. It adds:

    publish    publish(model, scores, dataset, name) -> files             for the Hugging Face Hub
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from trainshed.errors import InputError
from trainshed.settings import Direction
from trainshed.store.auditing import audited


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


@dataclass(frozen=True)
class Step:
    problem: str
    name: Literal[
        "prepare", "embed", "objective", "fit", "evaluate", "package", "exam", "predict", "audit", "publish"
    ]

    @property
    def module(self) -> str:
        return f"{self.problem}.{self.name}"

    @property
    def function(self) -> str:
        return f"{self.module}:{self.name}"

    def load(self) -> Callable[..., Any]:
        return audited(self.function)


@dataclass(frozen=True)
class Packaging:
    """What a problem puts into a registered model."""

    code: Path  # A package whose `predictor` module is an MLflow pyfunc loader.
    data: Path
    inputs: dict[str, str] | None  # Column name to MLflow type; `[]` after a type makes it an array.
    outputs: dict[str, str]
    example: Any  # Lists by column, or an array.
    libraries: list[str]  # By import name.
    metadata: dict[str, Any]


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
