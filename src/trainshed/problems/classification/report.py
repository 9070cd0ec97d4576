"""Writes a classifier's report: the per-class table, the confusion matrix and the learning curves."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from trainshed.formatting import write_table
from trainshed.plotting import saving_figure, tick_labels
from trainshed.problems.classification.metrics import Predictions
from trainshed.records import Dataset, Model

MAX_CLASSES_PLOTTED = 30


def write_report(predictions: Predictions, model: Model, dataset: Dataset, report: Path) -> None:
    write_table(report, "per_class", predictions.per_class(dataset.class_titles))
    plot_confusion(predictions.confusion, dataset.class_titles, report / "confusion_matrix.png")
    if model.curves:
        plot_curves(model.curves, model.kept_epoch, report / "curves.png")


def plot_curves(curves: dict[str, list[float]], kept_epoch: int, path: Path) -> None:
    measures = [measure for measure in ("loss", "accuracy") if f"train_{measure}" in curves]
    with saving_figure(path, 5 * len(measures), 3.8) as figure:
        for axes, measure in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
            for split in ("train", "val"):
                if values := curves.get(f"{split}_{measure}"):
                    axes.plot(range(1, len(values) + 1), values, marker="o", markersize=4, label=split)
            axes.axvline(kept_epoch, color="grey", linestyle=":", label="kept epoch")
            axes.set(xlabel="epoch", title=measure)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.grid(alpha=0.3)
            axes.legend()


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
