"""A classifier's predictions on one split, and the metrics that follow from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trainshed.data.prepared import FeatureSplit, PixelSplit
from trainshed.events import Progress, emit
from trainshed.records import Scores, Split
from trainshed.serving.onednn import avoid_batch_of_one

BATCH_SIZE = 64


@dataclass(frozen=True)
class Predictions:
    """A classifier's log probabilities for some examples, beside their true labels."""

    labels: NDArray[np.int64]
    log_probabilities: NDArray[np.float32]
    weights: NDArray[np.float64] | None = None  # They weigh the metrics, but not the tables of counts.

    @cached_property
    def predicted(self) -> NDArray[np.int64]:
        return np.asarray(self.log_probabilities.argmax(axis=1))

    @cached_property
    def confusion(self) -> NDArray[np.int64]:
        """Counts by true class (rows) and predicted class (columns)."""
        classes = self.log_probabilities.shape[1]
        counts = np.zeros((classes, classes), np.int64)
        np.add.at(counts, (self.labels, self.predicted), 1)
        return counts

    def scores(self, split: Split, counts: NDArray[np.int64] | int = 1) -> Scores:
        """Return the split's metrics. `counts` says how often each example appears in a resample."""
        weights = counts * (np.ones(len(self.labels)) if self.weights is None else self.weights)
        examples = np.bincount(self.labels, weights)
        correct = np.bincount(self.labels, weights * (self.predicted == self.labels))
        true_log_probabilities = self.log_probabilities[np.arange(len(self.labels)), self.labels]
        metrics = {
            f"{split}_loss": float(-np.average(true_log_probabilities, weights=weights)),
            f"{split}_accuracy": float(correct.sum() / examples.sum()),
            f"{split}_balanced_accuracy": float(np.mean(correct[examples > 0] / examples[examples > 0])),
            # The split's own majority, so that no constant prediction can beat it.
            f"{baseline_name(split)}_accuracy": float(examples.max() / examples.sum()),
        }
        return Scores(metrics=metrics, beats_baseline=bool(correct.sum() > examples.max()))

    def per_class(self, names: list[str]) -> list[dict[str, Any]]:
        examples, predicted = self.confusion.sum(axis=1), self.confusion.sum(axis=0)
        return [
            {
                "class": name,
                "examples": int(examples[index]),
                "precision": _ratio(correct, predicted[index]),
                "recall": _ratio(correct, examples[index]),
                "f1": _ratio(2 * correct, examples[index] + predicted[index]),
            }
            for index, (name, correct) in enumerate(zip(names, self.confusion.diagonal(), strict=True))
        ]

    def confident_mistakes(self, limit: int) -> list[tuple[int, float]]:
        """Return the rows that are wrong with the highest probability, each with that probability."""
        confidence = self.log_probabilities.max(axis=1)
        wrong = np.flatnonzero(self.predicted != self.labels)
        worst = wrong[np.argsort(-confidence[wrong], kind="stable")][:limit]
        return [(int(row), float(np.exp(confidence[row]))) for row in worst]


@dataclass(frozen=True)
class Roc:
    """A weighted ROC curve of one signal class against the rest."""

    tpr: NDArray[np.float64]  # The true positive rate, at each threshold.
    fpr: NDArray[np.float64]  # The false positive rate.
    num_background: int

    @classmethod
    def of(cls, is_signal: NDArray[np.bool_], scores: ArrayLike, weights: NDArray[np.float64]) -> "Roc":
        # Equal scores pass a threshold together, which matters when the score is a count.
        _, rank = np.unique(-np.asarray(scores, np.float64), return_inverse=True)
        signal, background = (
            np.r_[0, np.bincount(rank, weights * kind).cumsum()] for kind in (is_signal, ~is_signal)
        )
        return cls(
            signal / signal[-1], background / background[-1], int(np.count_nonzero(weights * ~is_signal))
        )

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.tpr, self.fpr))

    def rejection(self, efficiency: float) -> float:
        """Return 1 / FPR at this TPR. If no background passes, return its size, the most that it can show."""
        after = int(np.searchsorted(self.tpr, efficiency))
        around = slice(after - 1, after + 1)
        passing = float(np.interp(efficiency, self.tpr[around], self.fpr[around]))
        return 1 / passing if passing else float(self.num_background)


def predict_all(split: PixelSplit | FeatureSplit, log_probabilities: Callable[..., Any]) -> Predictions:
    total = len(split.labels)
    inputs = split.pixels if isinstance(split, PixelSplit) else split.features
    batches = []
    for start in range(0, total, BATCH_SIZE):
        batches.append(avoid_batch_of_one(log_probabilities)(np.asarray(inputs[start : start + BATCH_SIZE])))
        emit(Progress("scoring", min(start + BATCH_SIZE, total), total))
    return Predictions(split.labels, np.concatenate(batches))


def baseline_name(split: Split) -> str:
    return "baseline" if split == "test" else f"{split}_baseline"


def _ratio(part: int, whole: int) -> float | None:
    return round(float(part / whole), 4) if whole else None
