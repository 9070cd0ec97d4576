"""Scores the exported generator: its loss on the test split, and what a judge makes of its samples."""

import functools
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.cache.digests import digest_of
from trainshed.data.images.decoding import give_same_pixels
from trainshed.data.images.settings import Data
from trainshed.data.prepared import open_split, reader_settings
from trainshed.data.settings import Role
from trainshed.data.sources.fetch import Files
from trainshed.engines.batches import in_batches
from trainshed.engines.keras.devices import activate
from trainshed.events import Metrics, Note, Progress, emit, warn
from trainshed.plotting import saving_figure, tick_labels
from trainshed.problems.classification.report import plot_curves
from trainshed.problems.generation.evaluator import Evaluator, judged
from trainshed.problems.generation.flow_matching import Floats, losses_of, score
from trainshed.problems.generation.settings import Evaluate
from trainshed.problems.interface import EvaluationSet, ExampleScores
from trainshed.problems.registered import RegisteredModel, Rows, cached_outputs
from trainshed.records import REPORT, SERVED, Dataset, Devices, Model, Scores
from trainshed.serving.generation import BATCH_SIZE, Predictor
from trainshed.serving.image_reader import Reader

MOST_ROWS = 30
COLUMNS = 10
INCHES_A_SAMPLE = 0.6


def plot_grid(samples: NDArray[np.uint8], titles: list[str], heading: str, path: Path) -> None:
    """`samples` has the axes class, sample, height, width and channel."""
    rows, columns, side = samples.shape[:3]
    gap = max(side // 16, 1)
    framed = np.pad(samples, ((0, 0), (0, 0), (0, gap), (0, gap), (0, 0)), constant_values=255)
    sheet = np.concatenate([np.concatenate(row, axis=1) for row in framed])
    with saving_figure(path, INCHES_A_SAMPLE * columns + 1.5, INCHES_A_SAMPLE * rows + 0.6) as figure:
        axes = figure.subplots()
        axes.imshow(sheet, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        axes.set_yticks(np.arange(rows) * (side + gap) + side / 2, tick_labels(titles)[:rows])
        axes.tick_params(length=0)
        axes.set(xticks=[], frame_on=False)
        figure.suptitle(heading)


def evaluate(
    model: Model,
    dataset: Dataset,
    devices: Devices,
    out: Path,
    settings: Evaluate,
    judge: RegisteredModel | None = None,
) -> Scores:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    classifier = Evaluator(judge, dataset, settings.judge_range) if judge else None
    predictor = Predictor(model.folder / SERVED, settings.guidance, settings.steps)
    if not predictor.description["guidable"] and settings.guidance != 1:
        warn("The model has never been trained without a class, so evaluate.guidance is taken as 1.")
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
        warn(
            f"The model does not beat the baseline: its loss is {metrics['test_loss']:.3f}, and knowing "
            f"only each pixel's mean and variance gives {metrics['baseline_loss']:.3f}."
        )
    serving = {"guidance": float(predictor.guidance), "steps": predictor.steps}
    return Scores(metrics=metrics, beats_baseline=held_out.beats_baseline, serving=serving)


def _draw(predictor: Predictor, labels: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Each image has a seed of its own."""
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


def evaluation_set(files: dict[Role, Files], data: Data, dataset: Dataset, devices: Devices) -> EvaluationSet:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    test, reader = open_split(dataset, "test"), reader_settings(dataset)
    # The loss depends on the class that is asked for, and on how the image was read.
    keys = [
        digest_of([digest, dataset.classes[label], reader])
        for digest, label in zip(test.digests, test.labels, strict=True)
    ]

    def compute_losses(model: RegisteredModel, rows: Rows) -> NDArray[np.float64]:
        predictor = model.load()
        if not give_same_pixels(Reader.of(predictor.description["reader"]), Reader.of(reader)):
            raise ValueError(
                "it was trained with another data.image_size, data.channels or data.resize, "
                "or on another range of pixel values, and losses on other pixels cannot be compared"
            )
        own = predictor.classes
        # It answers for a class that it does not know as it does for no class.
        its_labels = np.array([own.index(name) if name in own else len(own) for name in dataset.classes])

        def velocity(noisy: Floats, times: Floats, labels: NDArray[np.int64]) -> Floats:
            return np.asarray(predictor.velocity(noisy, times, its_labels[labels]))

        return losses_of(velocity, test, rows)

    def mark(model: RegisteredModel, rows: Rows) -> ExampleScores:
        losses = cached_outputs(model, keys, rows, lambda some: compute_losses(model, some))
        return ExampleScores(lambda metric, counts: float(np.average(losses, weights=counts)), losses=losses)

    return EvaluationSet.of(dataset, mark)
