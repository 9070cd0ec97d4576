"""Scores a regression: RMSE, MAE and R², beside the best constant, with a plot of the residuals."""

import functools
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.engines.batches import Rows
from trainshed.formatting import write_table
from trainshed.plotting import saving_figure
from trainshed.problems.interface import Counts, ExampleScores
from trainshed.problems.problem import STANDARD_METRICS
from trainshed.problems.scorer import Outputs, Scorer, Servable

MAX_POINTS_PLOTTED = 5000
MAX_MISTAKES_SHOWN = 50


class RegressionScorer(Scorer):
    standard_metrics = STANDARD_METRICS["regression"]
    main_metric = "rmse"

    @cached_property
    def truth(self) -> NDArray[np.float64]:
        return np.asarray(self.targets(np.arange(len(self.examples))), np.float64)

    def predict(self, predictor: Any, rows: Rows) -> Outputs:
        return np.asarray(predictor.predict(self.inputs(rows))[["prediction"]], np.float64)

    def output_width(self, model: Servable) -> int:
        return 1

    def score(self, model: Servable, outputs: Outputs, rows: Rows) -> ExampleScores:
        predicted = np.where(np.isnan(outputs[:, 0]), self.truth.mean(), outputs[:, 0])
        return ExampleScores(self._scoring(predicted, rows), weights=self.weights_of(rows))

    def baseline(self) -> dict[str, float]:
        """Score the split's own mean and median, so that no constant can do better."""
        rows = np.arange(len(self.truth))
        constants = np.average(self.truth, weights=self.weights), np.median(self.truth)
        return self.best_of(*(self._scoring(np.full(len(rows), each), rows) for each in constants))

    def report(self, model: Servable, outputs: Outputs, folder: Path) -> None:
        truth, predicted = self.truth, outputs[:, 0]
        worst = np.argsort(-np.abs(predicted - truth), kind="stable")[:MAX_MISTAKES_SHOWN]
        mistakes = [
            {"input": self.examples[at].name, "true": truth[at], "said": predicted[at]} for at in worst
        ]
        write_table(folder, "mistakes", mistakes)
        with saving_figure(folder / "residuals.png", 10, 4.5) as figure:
            scatter, histogram = figure.subplots(1, 2)
            scatter.scatter(truth[:MAX_POINTS_PLOTTED], predicted[:MAX_POINTS_PLOTTED], s=6, alpha=0.4)
            scatter.axline((truth.mean(), truth.mean()), slope=1, color="grey", linestyle=":")
            scatter.set(xlabel="true", ylabel="predicted", title="Test examples")
            histogram.hist(np.round(predicted - truth, 9), bins=50)
            histogram.set(xlabel="predicted minus true", ylabel="examples", title="Residuals")

    def _scoring(self, predicted: NDArray[np.float64], rows: Rows) -> Any:
        weights = 1 if self.weights is None else self.weights[rows]
        standard = functools.partial(_compute, self.truth[rows], predicted, weights)
        return self.with_own_metrics(rows, lambda: predicted, standard)


def _compute(
    truth: NDArray[np.float64], predicted: NDArray[np.float64], weights: Any, name: str, counts: Counts
) -> float:
    mean = functools.partial(np.average, weights=counts * weights)
    if name == "mae":
        return float(mean(np.abs(predicted - truth)))
    squared_error = float(mean(np.square(predicted - truth)))
    if name == "r2":
        variance = float(mean(np.square(truth - mean(truth))))
        return 1 - squared_error / variance if variance else np.nan
    return {"loss": squared_error, "rmse": float(np.sqrt(squared_error))}.get(name, np.nan)
