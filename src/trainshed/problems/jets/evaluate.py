"""Scores a jet tagger on raw particles, beside the baseline that only counts them."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.data.prepared import reader_settings
from trainshed.engines.batches import Rows
from trainshed.events import warn
from trainshed.plotting import saving_figure, shorten
from trainshed.problems.classification.metrics import Predictions, Roc
from trainshed.problems.classification.scorer import ClassificationScorer
from trainshed.problems.jets.metrics import SIGNAL_EFFICIENCY, mean_rejection
from trainshed.problems.jets.prepared import Jets, raw_test_file
from trainshed.problems.scorer import Outputs, Servable

MAX_CURVES = 10


class Scorer(ClassificationScorer):
    baseline_name = "counting particles"

    @cached_property
    def jets(self) -> Jets:
        return Jets(self.dataset, self.split)

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        return self.jets.weights

    def inputs(self, rows: Rows) -> list[NDArray[np.float32]]:
        return [self._raw_jets[row] for row in rows]

    def predict_prepared(self, predictor: Any, rows: Rows) -> Outputs:
        return np.asarray(predictor.log_probabilities(*self.jets.take(rows)))

    def baseline(self) -> dict[str, float]:
        auc = float(np.mean([curve.auc for curve in self._counting.values()]))
        return super().baseline() | {"auc": auc, "rejection_at_50": mean_rejection(self._counting)}

    def report(self, model: Servable, outputs: Outputs, folder: Path) -> None:
        super().report(model, outputs, folder)
        predictions = Predictions(self.labels, outputs, self.weights)
        curves = {"model": predictions.roc_curves(self.weights), "counting particles": self._counting}
        _plot_roc(curves, self.dataset.class_titles, folder / "roc.png")
        baseline = self.baseline()
        if (
            predictions.score("auc") > baseline["auc"]
            and predictions.score("accuracy") <= baseline["accuracy"]
        ):
            warn(
                "The model ranks jets better than counting particles does, but its labels are right no more "
                f"often than the commonest class ({baseline['accuracy']:.1%}). "
                "Choose your own threshold on its probabilities."
            )

    @cached_property
    def _raw_jets(self) -> list[NDArray[np.float32]]:
        particles = np.asarray(np.memmap(raw_test_file(self.dataset.folder), np.float32, "r"))
        columns = reader_settings(self.dataset)["columns"]
        return np.split(particles.reshape(-1, columns), self.jets.counts.cumsum()[:-1])

    @cached_property
    def _counting(self) -> dict[int, Roc]:
        """The curves of a cut on the count, in its better direction on these very jets, so none beats it."""
        present = np.flatnonzero(np.bincount(self.labels, self.weights))
        return {
            int(signal): max(
                (Roc.of(self.labels == signal, sign * self.jets.counts, self.weights) for sign in (1, -1)),
                key=lambda curve: curve.auc,
            )
            for signal in (present[1:] if len(present) == 2 else present)
        }


def _plot_roc(curves: dict[str, dict[int, Roc]], titles: list[str], path: Path) -> None:
    with saving_figure(path, 11, 4.8) as figure:
        roc, rejection = figure.subplots(1, 2)
        for colour, signal in enumerate(list(curves["model"])[:MAX_CURVES]):
            for (name, by_signal), linestyle in zip(curves.items(), ("-", "--"), strict=True):
                curve, style = by_signal[signal], {"color": f"C{colour}", "linestyle": linestyle}
                label = f"signal {shorten(titles[signal])}: {name}, AUC {curve.auc:.3f}"
                roc.plot(curve.fpr, curve.tpr, label=label, **style)
                passes = curve.fpr > 0
                rejection.plot(curve.tpr[passes], 1 / curve.fpr[passes], **style)
        roc.plot([0, 1], [0, 1], ":", color="grey", label="the commonest class, AUC 0.500")
        roc.set(xlabel="background efficiency", ylabel="signal efficiency", title="ROC on the test jets")
        roc.legend(loc="lower right", fontsize=8)
        rejection.axvline(SIGNAL_EFFICIENCY, color="grey", linestyle=":")
        rejection.set(xlabel="signal efficiency", title="Background rejection", yscale="log", xlim=(0, 1))
        for axes in (roc, rejection):
            axes.grid(alpha=0.3)
