"""A jet tagger's metrics, beside those of the baseline that only counts particles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.engines.batches import in_batches
from trainshed.problems.classification.metrics import Predictions, Roc, baseline_name
from trainshed.problems.jets.prepared import Jets
from trainshed.records import Scores, Split

BATCH_SIZE = 1024
SIGNAL_EFFICIENCY = 0.5


@dataclass(frozen=True)
class TaggerResults:
    """A tagger's predictions and ROC curves on one split, with the baseline's curves."""

    predictions: Predictions
    model_rocs: dict[int, Roc]  # By the class that is the signal.
    baseline_rocs: dict[int, Roc]

    def scores(self, split: Split) -> Scores:
        metrics = self.predictions.scores(split).metrics
        metrics |= roc_metrics(split, self.model_rocs) | roc_metrics(baseline_name(split), self.baseline_rocs)
        # Counting has an AUC of at least 0.5, which is the commonest class's.
        beats_baseline = metrics[f"{split}_auc"] > metrics[f"{baseline_name(split)}_auc"]
        return Scores(metrics=metrics, beats_baseline=beats_baseline)


def predict_jets(jets: Jets, log_probabilities: Callable[..., Any]) -> NDArray[np.float32]:
    batches = in_batches(np.arange(len(jets.labels)), BATCH_SIZE)
    return np.concatenate([log_probabilities(*jets.take(rows)) for rows in batches])


def score_jets(jets: Jets, log_probabilities: Callable[..., Any]) -> TaggerResults:
    outputs = predict_jets(jets, log_probabilities)
    model_rocs, baseline_rocs = roc_curves(outputs, jets.labels, jets.weights, outputs.shape[1]), {}
    for signal in model_rocs:
        # Take the better direction on these very jets, so that no cut on the count can beat it.
        either = (Roc.of(jets.labels == signal, sign * jets.counts, jets.weights) for sign in (1, -1))
        baseline_rocs[signal] = max(either, key=lambda curve: curve.auc)
    return TaggerResults(Predictions(jets.labels, outputs, jets.weights), model_rocs, baseline_rocs)


def roc_curves(
    outputs: NDArray[np.float32], labels: NDArray[np.int64], weights: NDArray[np.float64], classes: int
) -> dict[int, Roc]:
    """Return a ROC curve for each signal class: the second of two classes, or each of more in turn."""
    present = np.flatnonzero(np.bincount(labels, weights))
    curves = {}
    for signal in map(int, present[1:] if classes == 2 else present):
        # Rank by log odds, because probabilities near 1 round to the same number.
        odds = outputs[:, signal] - np.logaddexp.reduce(np.delete(outputs, signal, axis=1), axis=1)
        curves[signal] = Roc.of(labels == signal, odds, weights)
    return curves


def roc_metrics(prefix: str, curves: dict[int, Roc]) -> dict[str, float]:
    rejections = [curve.rejection(SIGNAL_EFFICIENCY) for curve in curves.values()]
    return {
        f"{prefix}_auc": float(np.mean([curve.auc for curve in curves.values()])),
        f"{prefix}_rejection_at_50": float(np.mean(rejections)),
    }
