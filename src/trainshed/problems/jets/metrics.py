"""A tagger's scores, beside those of counting particles."""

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
class Tagging:
    answers: Predictions
    by_model: dict[int, Roc]  # By the class that is the signal.
    by_count: dict[int, Roc]

    def scores(self, split: Split) -> Scores:
        metrics = self.answers.scores(split).metrics
        metrics |= curve_scores(split, self.by_model) | curve_scores(baseline_name(split), self.by_count)
        # Counting has an AUC of at least 0.5, which is the commonest class's.
        return Scores(
            metrics=metrics, beats_baseline=metrics[f"{split}_auc"] > metrics[f"{baseline_name(split)}_auc"]
        )


def score_jets(jets: Jets, log_probabilities: Callable[..., Any]) -> Tagging:
    batches = in_batches(np.arange(len(jets.labels)), BATCH_SIZE)
    found = np.concatenate([log_probabilities(*jets.take(rows)) for rows in batches])
    by_model, by_count = curves_of(found, jets.labels, jets.weights, found.shape[1]), {}
    for signal in by_model:
        # The better direction on these very jets, so that no cut on the count can beat it.
        either = (Roc.of(jets.labels == signal, sign * jets.counts, jets.weights) for sign in (1, -1))
        by_count[signal] = max(either, key=lambda curve: curve.auc)
    return Tagging(Predictions(jets.labels, found, jets.weights), by_model, by_count)


def curves_of(
    found: NDArray[np.float32], labels: NDArray[np.int64], weights: NDArray[np.float64], classes: int
) -> dict[int, Roc]:
    """Of two classes the second is the signal. Of more, each is in turn."""
    present = np.flatnonzero(np.bincount(labels, weights))
    curves = {}
    for signal in map(int, present[1:] if classes == 2 else present):
        # The odds, because probabilities near 1 round to the same number.
        odds = found[:, signal] - np.logaddexp.reduce(np.delete(found, signal, axis=1), axis=1)
        curves[signal] = Roc.of(labels == signal, odds, weights)
    return curves


def curve_scores(prefix: str, curves: dict[int, Roc]) -> dict[str, float]:
    rejections = [curve.rejection(SIGNAL_EFFICIENCY) for curve in curves.values()]
    return {
        f"{prefix}_auc": float(np.mean([curve.auc for curve in curves.values()])),
        f"{prefix}_rejection_at_50": float(np.mean(rejections)),
    }
