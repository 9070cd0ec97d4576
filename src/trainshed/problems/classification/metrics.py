"""A classifier's predictions on one split, and the metrics that follow from them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

MIN_PROBABILITY = 1e-12  # Given to a class that the model rules out, so that its loss stays finite.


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

    def score(self, metric: str, counts: NDArray[np.int64] | int = 1) -> float:
        """Return a metric by name. `counts` says how often each example appears in a resample."""
        weights = counts * (np.ones(len(self.labels)) if self.weights is None else self.weights)
        name, classes = metric.removeprefix("test_"), self.log_probabilities.shape[1]
        if name == "loss":
            of_truth = self.log_probabilities[np.arange(len(self.labels)), self.labels]
            return float(-np.average(of_truth, weights=weights))
        if name == "auc":
            curves = self.roc_curves(weights)
            return float(np.mean([curve.auc for curve in curves.values()])) if curves else math.nan
        examples, predicted = (np.bincount(each, weights, classes) for each in (self.labels, self.predicted))
        correct = np.bincount(self.labels, weights * (self.predicted == self.labels), classes)
        if name == "accuracy":
            return float(correct.sum() / examples.sum())
        total = {"balanced_accuracy": examples, "macro_f1": (examples + predicted) / 2}[name]
        return float(np.mean(correct[total > 0] / total[total > 0]))

    def roc_curves(self, weights: NDArray[np.float64]) -> dict[int, "Roc"]:
        """Return a ROC curve for each signal class: the second of two classes, or each of more in turn."""
        present = np.flatnonzero(np.bincount(self.labels, weights))
        signals = present[1:] if len(present) <= 2 else present
        return {int(each): Roc.of(self.labels == each, self._log_odds[:, each], weights) for each in signals}

    @cached_property
    def _log_odds(self) -> NDArray[np.float32]:
        """Each class against the rest. Probabilities near 1 would round to the same number."""
        rows, logs = np.arange(len(self.labels)), self.log_probabilities
        others = logs.copy()
        others[rows, self.predicted] = -np.inf
        with np.errstate(divide="ignore"):  # Only the likeliest class can be near 1, and it is replaced.
            rest = np.log1p(-np.exp(logs).clip(max=1))
        rest[rows, self.predicted] = np.logaddexp.reduce(others, axis=1)
        return np.asarray(logs - rest)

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
    def of(cls, is_signal: NDArray[np.bool_], scores: ArrayLike, weights: NDArray[Any]) -> "Roc":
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


def _ratio(part: int, whole: int) -> float | None:
    return round(float(part / whole), 4) if whole else None
