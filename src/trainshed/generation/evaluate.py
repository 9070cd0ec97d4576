"""Scores the exported generator: its loss on the test split, and what a judge makes of its samples."""

import functools
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.classification.plots import plot_curves
from trainshed.engines.keras.devices import activate
from trainshed.engines.shares import in_batches
from trainshed.events import Caution, Metrics, Note, Progress, emit
from trainshed.generation.grid import COLUMNS, MOST_ROWS, plot_grid
from trainshed.generation.judge import Judge
from trainshed.generation.judging import judged
from trainshed.generation.scores import score
from trainshed.generation.settings import Evaluate
from trainshed.generation.standalone.predictor import BATCH_SIZE, Predictor
from trainshed.records import REPORT, SERVED, Dataset, Devices, Model, Scores
from trainshed.served import Served


def evaluate(
    model: Model,
    dataset: Dataset,
    devices: Devices,
    out: Path,
    settings: Evaluate,
    judge: Served | None = None,
) -> Scores:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    classifier = Judge(judge, dataset, settings.judge_range) if judge else None
    predictor = Predictor(model.folder / SERVED, settings.guidance, settings.steps)
    if not predictor.description["guidable"] and settings.guidance != 1:
        emit(Caution("The model has never been trained without a class, so evaluate.guidance is taken as 1."))
        predictor.guidance = 1
    _show_samples(predictor, dataset, out / REPORT / "samples.png")
    if model.curves:
        plot_curves(model.curves, model.kept_epoch, out / REPORT / "curves.png")
    held_out = score(predictor.velocity, dataset, "test")
    metrics = dict(held_out.metrics)
    if classifier:
        metrics |= judged(functools.partial(_draw, predictor), classifier, dataset, settings.samples)
    emit(Metrics(metrics))
    if not judge:
        emit(Note("no classifier has looked at the samples: name a registered one in evaluate.judge"))
    if not held_out.beats_baseline:
        emit(
            Caution(
                f"The model does not beat the baseline: its loss is {metrics['test_loss']:.3f}, and knowing "
                f"only each pixel's mean and variance gives {metrics['baseline_loss']:.3f}."
            )
        )
    serving = {"guidance": float(predictor.guidance), "steps": predictor.steps}
    return Scores(metrics=metrics, beats_baseline=held_out.beats_baseline, serving=serving)


def _draw(predictor: Predictor, labels: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Each picture has a seed of its own."""
    drawn = np.empty((len(labels), *predictor.description["shape"]), np.uint8)
    for seeds in in_batches(np.arange(len(labels)), BATCH_SIZE):
        drawn[seeds] = predictor.draw(labels[seeds], seeds)
        emit(Progress("drawing", int(seeds[-1]) + 1, len(labels)))
    return drawn


def _show_samples(predictor: Predictor, dataset: Dataset, path: Path) -> None:
    rows = min(len(dataset.classes), MOST_ROWS)
    samples = _draw(predictor, np.arange(rows).repeat(COLUMNS)).reshape(rows, COLUMNS, *dataset.example_shape)
    heading = f"Samples by class: guidance {predictor.guidance:g}, {predictor.steps} steps"
    heading += f" (the first {rows} classes)" * (rows < len(dataset.classes))
    plot_grid(samples, dataset.class_titles, heading, path)
