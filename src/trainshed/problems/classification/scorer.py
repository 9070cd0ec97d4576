"""Scores a classifier on today's examples, whose classes may differ from its own, and writes its report."""

import functools
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.engines.batches import Rows
from trainshed.formatting import write_table
from trainshed.plotting import saving_figure, tick_labels
from trainshed.problems.classification.audit import Audit
from trainshed.problems.classification.metrics import MIN_PROBABILITY, Predictions
from trainshed.problems.interface import Counts, ExampleScores
from trainshed.problems.problem import STANDARD_METRICS
from trainshed.problems.scorer import Outputs, Scorer, Servable
from trainshed.serving.columns import as_text

REFUSED = "(refused)"
MAX_CLASSES_PLOTTED = 30
MAX_MISTAKES_SHOWN = 50

Scoring = Callable[[Predictions, list[str]], Callable[[str, Counts], float]]


class ClassificationScorer(Scorer):
    """Its outputs are the log probabilities of the model's own classes."""

    standard_metrics = STANDARD_METRICS["classification"]
    baseline_name = "always predicting the commonest class"
    input_name = "input"  # The heading of the examples' names, in the table of mistakes.

    @property
    def main_metric(self) -> str:  # type: ignore[override]
        """With two classes one is often rare, and accuracy then says little."""
        return "auc" if len(self.dataset.classes) == 2 else "accuracy"

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        index = {name: number for number, name in enumerate(self.dataset.classes)}
        return np.array([index[str(row.target)] for row in self.examples], np.int64)

    def targets(self, rows: Rows) -> pd.Series:
        """Return the examples' classes: a table's own values, or else their names."""
        if self.dataset.task:
            return super().targets(rows)
        return pd.Series(np.array(self.dataset.classes, object)[self.labels[rows]])

    def predict(self, predictor: Any, rows: Rows) -> Outputs:
        probabilities = np.array(predictor.predict(self.inputs(rows))["probabilities"].tolist())
        return np.log(np.where(probabilities > 0, probabilities, MIN_PROBABILITY)).astype(np.float32)

    def output_width(self, model: Servable) -> int:
        return len(model.metadata["classes"])

    def score(self, model: Servable, outputs: Outputs, rows: Rows) -> ExampleScores:
        classes = model.metadata["classes"]
        if np.isnan(outputs).any():
            classes, outputs = refusals_as_mistakes(classes, outputs)
        own = Predictions(self.labels[rows], outputs, self.weights_of(rows))
        return score_examples(classes, own, self.dataset.classes, functools.partial(self._scoring, rows))

    def baseline(self) -> dict[str, float]:
        """Score the split's own frequencies, so that no constant prediction can do better."""
        counts = np.bincount(self.labels, self.weights, len(self.dataset.classes))
        constant = np.log((counts / counts.sum()).clip(MIN_PROBABILITY), dtype=np.float32)
        rows = np.arange(len(self.labels))
        predictions = Predictions(self.labels, np.tile(constant, (len(rows), 1)), self.weights)
        return self.best_of(self._scoring(rows, predictions, self.dataset.classes))

    def in_todays_classes(self, model: Servable, outputs: Outputs) -> Outputs:
        return _aligned(model.metadata["classes"], outputs, self.dataset.classes)[
            :, : len(self.dataset.classes)
        ]

    def report(self, model: Servable, outputs: Outputs, folder: Path) -> None:
        predictions, titles = (
            Predictions(self.labels, self.in_todays_classes(model, outputs)),
            self.dataset.class_titles,
        )
        write_table(folder, "per_class", predictions.per_class(titles))
        plot_confusion(predictions.confusion, titles, folder / "confusion_matrix.png")
        self.report_mistakes(predictions, folder)

    def report_mistakes(self, predictions: Predictions, folder: Path) -> None:
        titles = self.dataset.class_titles
        table = [
            {
                self.input_name: self.examples[row].name,
                "true": titles[self.labels[row]],
                "said": titles[predictions.predicted[row]],
                "probability": round(probability, 4),
            }
            for row, probability in predictions.confident_mistakes(MAX_MISTAKES_SHOWN)
        ]
        if table:
            write_table(folder, "mistakes", table)

    def plot_findings(self, audit: Audit, examples: list[tuple[Any, int]], sheet: Path) -> None:
        """Plot what `trainshed audit` found, given each finding's scorer and row, where that is possible."""

    def _scoring(
        self, rows: Rows, predictions: Predictions, names: list[str]
    ) -> Callable[[str, Counts], float]:
        def as_load_gives_them() -> pd.DataFrame:
            values = {as_text(value): value for value in self.targets(np.arange(len(self.labels))).unique()}
            columns = [values.get(name, name) for name in names]
            return pd.DataFrame(np.exp(predictions.log_probabilities, dtype=np.float64), columns=columns)

        return self.with_own_metrics(rows, as_load_gives_them, predictions.score)


def refusals_as_mistakes(classes: list[str], outputs: Outputs) -> tuple[list[str], Outputs]:
    """Give the rows of NaN a class of their own, so that they are wrong, with about the loss of a guess."""
    refusal = np.log([*[0.4 / len(classes)] * len(classes), 0.6])
    padded = np.pad(outputs, [(0, 0), (0, 1)], constant_values=np.log(MIN_PROBABILITY))
    padded[np.isnan(outputs).any(axis=1)] = refusal
    return [*classes, REFUSED], padded


def score_examples(
    own_classes: Sequence[str],
    own: Predictions,
    classes: list[str],
    scoring: Scoring = lambda predictions, names: predictions.score,
) -> ExampleScores:
    """Align a model's predictions with today's classes, and return its per-example results.

    `own` has labels among today's `classes`, and log probabilities of the model's `own_classes`.
    """
    names = list(dict.fromkeys([*classes, *own_classes]))
    aligned = _aligned(own_classes, own.log_probabilities, classes)
    predictions = replace(own, log_probabilities=aligned)

    def restricted_to(allowed: Sequence[str]) -> ExampleScores:
        kept = [index for index, name in enumerate(own_classes) if name in allowed] or range(len(own_classes))
        subset = own.log_probabilities[:, kept]
        rescaled = replace(own, log_probabilities=subset - np.logaddexp.reduce(subset, axis=1, keepdims=True))
        return score_examples([own_classes[index] for index in kept], rescaled, classes, scoring)

    known = set(own_classes)
    return ExampleScores(
        scoring(predictions, names),
        dict(Counter(classes[label] for label in own.labels if classes[label] not in known)),
        correct=(predictions.predicted == own.labels).astype(np.float64),
        predicted=np.array(names, object)[predictions.predicted],
        losses=-aligned[np.arange(len(aligned)), own.labels].astype(np.float64),
        weights=own.weights,
        restricted_to=restricted_to,
    )


def _aligned(own_classes: Sequence[str], outputs: Outputs, classes: list[str]) -> NDArray[np.float32]:
    """Return a column for each of today's classes, and then for each that only the model has."""
    column = {name: index for index, name in enumerate(dict.fromkeys([*classes, *own_classes]))}
    aligned = np.full((len(outputs), len(column)), np.log(MIN_PROBABILITY), np.float32)
    aligned[:, [column[name] for name in own_classes]] = outputs
    return aligned


def plot_confusion(confusion: NDArray[np.int64], names: list[str], path: Path) -> None:
    """Plot the confusion matrix. Of many classes, show only those with the most errors."""
    errors = confusion.sum(axis=0) + confusion.sum(axis=1) - 2 * confusion.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:MAX_CLASSES_PLOTTED])
    counts = confusion[np.ix_(shown, shown)]
    fractions = counts / np.maximum(confusion.sum(axis=1)[shown, None], 1)
    all_labels = tick_labels(names)
    labels = [all_labels[index] for index in shown]
    title = "Test examples by true and predicted class"
    if len(shown) < len(names):
        title += f" (the {len(shown)} most confused of {len(names)} classes)"
    side = 3.5 + 0.36 * len(shown)
    with saving_figure(path, side, side) as figure:
        axes = figure.subplots()
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(shown)), labels, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(shown)), labels)
        axes.set(xlabel="predicted", ylabel="true")
        figure.suptitle(textwrap.fill(title, 42))  # Long names would push an axes title off the figure.
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=8)
