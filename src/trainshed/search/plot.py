"""Plots the trials' scores against each hyperparameter, one panel for each."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from trainshed.plotting import saving_figure, tick_labels
from trainshed.search.report import hyperparameter_values
from trainshed.search.trials import Trial

COLUMNS = 3
MAX_ANNOTATED_TRIALS = 12
STYLES: dict[str, dict[str, Any]] = {
    "best": {"marker": "*", "s": 220, "color": "C1", "zorder": 3},
    "completed": {"marker": "o", "color": "C0"},
    "no better than the baseline": {"marker": "o", "color": "C3"},
    "pruned": {"marker": "v", "color": "grey"},
    "failed": {"marker": "x", "color": "black"},
}


def plot_space(trials: list[Trial], metric: str, path: Path) -> None:
    keys = list(trials[0].point) or ["trial"]
    columns, rows = min(len(keys), COLUMNS), math.ceil(len(keys) / COLUMNS)
    with saving_figure(path, 2.5 + 4 * columns, 0.6 + 3.6 * rows) as figure:
        title = f"The {metric} of each trial"
        if any(not trial.metrics for trial in trials):
            title += ". Those with none are marked at the bottom."
        figure.suptitle(title, size=10)
        first = None
        for index, key in enumerate(keys):
            axes = figure.add_subplot(rows, columns, index + 1, sharey=first)
            _scatter(axes, trials, _positions(axes, trials, key, index), metric)
            axes.set(xlabel=key, ylabel="" if index % COLUMNS else metric)
            axes.grid(alpha=0.3)
            if first is None:
                first = axes
                figure.legend(loc="outside right center", fontsize=8)


def _scatter(axes: Axes, trials: Sequence[Trial], positions: Sequence[float], metric: str) -> None:
    for kind, style in STYLES.items():
        chosen = [(x, trial) for x, trial in zip(positions, trials, strict=True) if _kind(trial) == kind]
        if not chosen:
            continue
        xs = [x for x, _ in chosen]
        if kind in ("pruned", "failed"):
            axes.scatter(xs, [0.03] * len(chosen), transform=axes.get_xaxis_transform(), label=kind, **style)
            continue
        ys = [trial.metrics[metric] for _, trial in chosen]
        axes.scatter(xs, ys, label=kind, **style)
        if len(trials) <= MAX_ANNOTATED_TRIALS:
            for x, y, (_, trial) in zip(xs, ys, chosen, strict=True):
                axes.annotate(str(trial.number), (x, y), (8, -3), textcoords="offset points")
    axes.margins(0.15)


def _positions(axes: Axes, trials: Sequence[Trial], key: str, index: int) -> Sequence[float]:
    """Set up the x axis as a scale or as categories, and return each trial's position on it."""
    values = [trial.point.get(key, trial.number) for trial in trials]
    are_numbers = all(type(value) in (int, float) for value in values)
    if are_numbers and len(set(values)) > 4:
        axes.set_xscale("log" if min(values) > 0 and max(values) > 30 * min(values) else "linear")
        return values
    texts = [hyperparameter_values(trial)[index] if trial.point else "1" for trial in trials]
    names = sorted(set(texts), key=float) if are_numbers else list(dict.fromkeys(texts))
    labels = tick_labels(names, 30)
    axes.set_xticks(range(len(names)), labels, rotation=20 if len("".join(labels)) > 36 else 0)
    return [names.index(text) for text in texts]


def _kind(trial: Trial) -> str:
    if trial.status != "completed":
        return trial.status
    if trial.rank == 1:
        return "best"
    return "completed" if trial.beats_baseline else "no better than the baseline"
