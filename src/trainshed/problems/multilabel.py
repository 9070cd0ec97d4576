"""Scores a multi-label model, whose targets are columns of 0 and 1, beside each label's frequency."""

import functools
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.engines.batches import Rows
from trainshed.formatting import write_table
from trainshed.plotting import saving_figure, shorten
from trainshed.problems.classification.metrics import MIN_PROBABILITY, Roc
from trainshed.problems.interface import Counts, ExampleScores
from trainshed.problems.problem import STANDARD_METRICS
from trainshed.problems.scorer import Outputs, Scorer, Servable
from trainshed.serving.answers import THRESHOLD

MAX_CURVES = 10


class MultilabelScorer(Scorer):
    standard_metrics = STANDARD_METRICS["multilabel"]
    main_metric = "auc"

    @cached_property
    def truth(self) -> pd.DataFrame:
        return self.targets(np.arange(len(self.examples))).astype(bool)

    def predict(self, predictor: Any, rows: Rows) -> Outputs:
        return np.array(predictor.predict(self.inputs(rows))["probabilities"].tolist())

    def output_width(self, model: Servable) -> int:
        return len(model.metadata["classes"])

    def score(self, model: Servable, outputs: Outputs, rows: Rows) -> ExampleScores:
        own = pd.DataFrame(outputs, columns=model.metadata["classes"])
        # A label that the model does not know, or a row that it refuses, gets the baseline's answer.
        return self._results(own.reindex(columns=self.truth.columns).fillna(self.truth.mean()), rows)

    def baseline(self) -> dict[str, float]:
        rows = np.arange(len(self.truth))
        frequencies = pd.DataFrame(self.truth.mean().to_dict(), rows)
        return self.best_of(self._results(frequencies, rows).score)

    def report(self, model: Servable, outputs: Outputs, folder: Path) -> None:
        table, ones = [], np.ones(len(outputs), np.int64)
        with saving_figure(folder / "roc.png", 6, 5) as figure:
            axes = figure.subplots()
            for number, name in enumerate(model.metadata["classes"]):
                truth, said = self.truth[[name]].to_numpy(), outputs[:, [number]]
                f1, auc = (round(_compute(truth, said, metric, ones), 4) for metric in ("macro_f1", "auc"))
                figures = {
                    key: None if np.isnan(value) else value for key, value in (("f1", f1), ("auc", auc))
                }
                table.append({"label": name, "examples": int(truth.sum()), **figures})
                if number < MAX_CURVES and not np.isnan(auc):
                    curve = Roc.of(truth[:, 0], said[:, 0], ones)
                    axes.plot(curve.fpr, curve.tpr, label=f"{shorten(name)}, AUC {auc:.3f}")
            axes.plot([0, 1], [0, 1], ":", color="grey", label="a constant")
            axes.set(
                xlabel="false positive rate", ylabel="true positive rate", title="ROC on the test examples"
            )
            axes.legend(loc="lower right", fontsize=8)
        write_table(folder, "per_label", table)

    def _results(self, probabilities: pd.DataFrame, rows: Rows) -> ExampleScores:
        truth, said = self.truth.to_numpy()[rows], probabilities.to_numpy()
        score = self.with_own_metrics(rows, lambda: probabilities, functools.partial(_compute, truth, said))
        return ExampleScores(score, losses=_losses(truth, said))


def _losses(truth: NDArray[np.bool_], said: Outputs) -> NDArray[np.float64]:
    return np.asarray(-np.log(np.where(truth, said, 1 - said).clip(MIN_PROBABILITY)).mean(axis=1))


def _compute(truth: NDArray[np.bool_], said: Outputs, name: str, counts: Counts) -> float:
    chosen, positives = said >= THRESHOLD, counts @ truth
    if name in ("loss", "accuracy"):
        values = _losses(truth, said) if name == "loss" else (chosen == truth).all(axis=1)
        return float(np.average(values, weights=counts))
    if name == "macro_f1":
        either = positives + counts @ chosen
        by_label = list(2 * (counts @ (truth & chosen))[either > 0] / either[either > 0])
    else:
        has_both = np.flatnonzero((positives > 0) & (positives < counts.sum()))
        by_label = [Roc.of(truth[:, label], said[:, label], counts).auc for label in has_both]
    return float(np.mean(by_label)) if by_label else np.nan
