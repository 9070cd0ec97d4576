"""Adds each column's importance to the report of a table's task."""

from pathlib import Path

import numpy as np

from trainshed.formatting import write_table
from trainshed.plotting import saving_figure, tick_labels
from trainshed.problems import scorer
from trainshed.problems.classification.calibration import CalibrationScorer
from trainshed.problems.regression import RegressionScorer
from trainshed.problems.scorer import Outputs, Scoring, Servable

MIN_ROWS, MAX_ROWS_IN_ALL = 200, 15_000  # Each column costs a prediction of its own.
MAX_COLUMNS_PLOTTED = 25


class Importance(scorer.Scorer):
    """Permutation importance: how much the test loss rises when one column is shuffled."""

    def report(self, model: Servable, outputs: Outputs, folder: Path) -> None:
        super().report(model, outputs, folder)
        random, columns = np.random.default_rng(0), list(model.metadata["columns"])
        rows = random.permutation(len(outputs))[: max(MAX_ROWS_IN_ALL // len(columns), MIN_ROWS)]
        ones, whole = np.ones(len(rows), np.int64), self.table
        before, rises = self.score(model, outputs[rows], rows).score("loss", ones), {}
        for name in columns:
            self.table = whole.assign(**{name: random.permutation(whole[name].to_numpy())})
            rises[name] = (
                self.score(model, self.predict(model.load(), rows), rows).score("loss", ones) - before
            )
        self.table = whole
        ranked = sorted(rises, key=lambda name: -rises[name])
        write_table(folder, "importance", [{"column": name, "rise in loss": rises[name]} for name in ranked])
        shown = ranked[:MAX_COLUMNS_PLOTTED]
        with saving_figure(folder / "importance.png", 7, 1.5 + 0.25 * len(shown)) as figure:
            axes = figure.subplots()
            axes.barh(range(len(shown)), [rises[name] for name in shown])
            axes.set_yticks(range(len(shown)), tick_labels(shown))
            axes.set(xlabel="rise in test loss when the column is shuffled", title="Importance")
            axes.invert_yaxis()


class Classes(Importance, CalibrationScorer):
    batch_size = 8192


class Amounts(Importance, RegressionScorer):
    batch_size = 8192


def Scorer(scoring: Scoring) -> scorer.Scorer:
    return Classes(scoring) if scoring.dataset.task == "classification" else Amounts(scoring)
