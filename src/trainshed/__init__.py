"""Training jobs as cached, resumable pipelines on Hydra, Prefect and MLflow."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from trainshed.api import run
from trainshed.errors import InputError, RunError

if TYPE_CHECKING:
    from trainshed.engines.keras.helper import fit_keras
    from trainshed.engines.run import Run
    from trainshed.engines.torch.helper import fit_torch
    from trainshed.problems.classification.scorer import ClassificationScorer
    from trainshed.problems.hooks import PreparedData, Promotion
    from trainshed.problems.interface import Metric
    from trainshed.problems.multilabel import MultilabelScorer
    from trainshed.problems.regression import RegressionScorer
    from trainshed.problems.scorer import Scorer

__all__ = [
    "ClassificationScorer",
    "InputError",
    "Metric",
    "MultilabelScorer",
    "PreparedData",
    "Promotion",
    "RegressionScorer",
    "Run",
    "RunError",
    "Scorer",
    "fit_keras",
    "fit_torch",
    "run",
]

# Each is imported on first use, so that `import trainshed` loads neither a framework nor pandas.
_LAZY = {
    "ClassificationScorer": "problems.classification.scorer",
    "Metric": "problems.interface",
    "MultilabelScorer": "problems.multilabel",
    "PreparedData": "problems.hooks",
    "Promotion": "problems.hooks",
    "RegressionScorer": "problems.regression",
    "Run": "engines.run",
    "Scorer": "problems.scorer",
    "fit_keras": "engines.keras.helper",
    "fit_torch": "engines.torch.helper",
}

if not TYPE_CHECKING:  # Else a type checker would accept any name.

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'trainshed' has no attribute {name!r}")
        return resolve_name(f"trainshed.{_LAZY[name]}:{name}")
