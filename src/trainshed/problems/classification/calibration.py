"""Whether a classifier's probabilities come true as often as they say."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.plotting import saving_figure
from trainshed.problems.classification.metrics import Predictions
from trainshed.problems.classification.scorer import ClassificationScorer
from trainshed.problems.scorer import Outputs, Servable

MAX_BINS, MIN_BIN_SIZE = 10, 20


class CalibrationScorer(ClassificationScorer):
    """Adds the expected calibration error and a reliability diagram."""

    def more_metrics(self, model: Servable, outputs: Outputs) -> dict[str, float]:
        said, seen = self._bins(model, outputs)
        return {f"{self.split}_calibration_error": float(np.abs(said - seen).mean())}

    def report(self, model: Servable, outputs: Outputs, folder: Path) -> None:
        super().report(model, outputs, folder)
        of = "the second class" if len(self.dataset.classes) == 2 else "the likeliest class"
        with saving_figure(folder / "calibration.png", 5, 4.5) as figure:
            axes = figure.subplots()
            axes.plot([0, 1], [0, 1], ":", color="grey")
            axes.plot(*self._bins(model, outputs), marker="o")
            axes.set(xlabel=f"probability of {of}", ylabel="fraction that were", title="Calibration")

    def _bins(self, model: Servable, outputs: Outputs) -> NDArray[np.float64]:
        """Return the mean probability and the observed frequency, in bins of equally many examples."""
        predictions = Predictions(self.labels, self.in_todays_classes(model, outputs))
        chosen = np.ones_like(self.labels) if len(self.dataset.classes) == 2 else predictions.predicted
        said = np.exp(predictions.log_probabilities[np.arange(len(chosen)), chosen])
        pairs = np.column_stack([said, chosen == self.labels])[np.argsort(said, kind="stable")]
        bins = np.array_split(pairs, min(max(len(pairs) // MIN_BIN_SIZE, 1), MAX_BINS))
        return np.array([each.mean(axis=0) for each in bins]).T
