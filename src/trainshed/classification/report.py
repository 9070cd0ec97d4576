"""Writes the report that every classifier gets."""

from pathlib import Path

from trainshed.artifacts import write_table
from trainshed.classification.metrics import Answers
from trainshed.classification.plots import plot_confusion, plot_curves
from trainshed.records import Dataset, Model


def write_report(answers: Answers, model: Model, dataset: Dataset, report: Path) -> None:
    write_table(report, "per_class", answers.per_class(dataset.class_titles))
    plot_confusion(answers.confusion, dataset.class_titles, report / "confusion_matrix.png")
    if model.curves:
        plot_curves(model.curves, model.kept_epoch, report / "curves.png")
