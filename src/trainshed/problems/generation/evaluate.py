"""Evaluates an exported generator: its test loss, a grid of samples, and the gate's scoring."""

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
from trainshed.problems.generation.evaluator import Evaluator, score_samples
from trainshed.problems.generation.flow_matching import Floats, example_losses, score_split
from trainshed.problems.generation.settings import Evaluate
from trainshed.problems.interface import EvaluationSet, ExampleScores
from trainshed.problems.registered import RegisteredModel, Rows, cached_outputs
from trainshed.records import REPORT, SERVED, Dataset, Devices, Model, Scores
from trainshed.serving.generation import BATCH_SIZE, Predictor
from trainshed.serving.image_reader import Reader

MAX_GRID_ROWS = 30
GRID_COLUMNS = 10
INCHES_PER_SAMPLE = 0.6


def evaluate(
    model: Model,
    dataset: Dataset,
    devices: Devices,
    out: Path,
    settings: Evaluate,
    judge: RegisteredModel | None = None,
) -> Scores:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    evaluator = Evaluator(judge, dataset, settings.judge_range) if judge else None
    predictor = Predictor(model.folder / SERVED, settings.guidance, settings.steps)
    if not predictor.description["guidable"] and settings.guidance != 1:
        warn("The model has never been trained without a class, so evaluate.guidance is taken as 1.")
        predictor.guidance = 1
    _plot_samples(predictor, dataset, out / REPORT / "samples.png")
    if model.curves:
        plot_curves(model.curves, model.kept_epoch, out / REPORT / "curves.png")
    held_out = score_split(predictor.velocity, dataset, "test")
    metrics = dict(held_out.metrics)
    if evaluator:
        metrics |= score_samples(
            functools.partial(_generate, predictor), evaluator, dataset, settings.samples
        )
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


def evaluation_set(files: dict[Role, Files], data: Data, dataset: Dataset, devices: Devices) -> EvaluationSet:
    """Return the test set for the gate, which compares generators by their loss on each image."""
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    test, reader = open_split(dataset, "test"), reader_settings(dataset)
    # The loss depends on the image's class, and on how the image was read.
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
        # A class that the model does not know gets its unconditional label.
        own_labels = np.array([own.index(name) if name in own else len(own) for name in dataset.classes])

        def velocity(noisy: Floats, times: Floats, labels: NDArray[np.int64]) -> Floats:
            return np.asarray(predictor.velocity(noisy, times, own_labels[labels]))

        return example_losses(velocity, test, rows)

    def score_model(model: RegisteredModel, rows: Rows) -> ExampleScores:
        losses = cached_outputs(model, keys, rows, lambda missing: compute_losses(model, missing))
        return ExampleScores(lambda metric, counts: float(np.average(losses, weights=counts)), losses=losses)

    return EvaluationSet.of(dataset, score_model)


def _generate(predictor: Predictor, labels: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Generate an image for each label, with its position as its seed."""
    images = np.empty((len(labels), *predictor.description["shape"]), np.uint8)
    for seeds in in_batches(np.arange(len(labels)), BATCH_SIZE):
        images[seeds] = predictor.sample(labels[seeds], seeds)
        emit(Progress("generating", int(seeds[-1]) + 1, len(labels)))
    return images


def _plot_samples(predictor: Predictor, dataset: Dataset, path: Path) -> None:
    rows, side = min(len(dataset.classes), MAX_GRID_ROWS), dataset.example_shape[0]
    labels = np.arange(rows).repeat(GRID_COLUMNS)
    samples = _generate(predictor, labels).reshape(rows, GRID_COLUMNS, *dataset.example_shape)
    heading = f"Samples by class: guidance {predictor.guidance:g}, {predictor.steps} steps"
    if rows < len(dataset.classes):
        heading += f" (the first {rows} classes)"
    gap = max(side // 16, 1)
    framed = np.pad(samples, ((0, 0), (0, 0), (0, gap), (0, gap), (0, 0)), constant_values=255)
    grid = np.concatenate([np.concatenate(row, axis=1) for row in framed])
    with saving_figure(
        path, INCHES_PER_SAMPLE * GRID_COLUMNS + 1.5, INCHES_PER_SAMPLE * rows + 0.6
    ) as figure:
        axes = figure.subplots()
        axes.imshow(grid, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        axes.set_yticks(np.arange(rows) * (side + gap) + side / 2, tick_labels(dataset.class_titles)[:rows])
        axes.tick_params(length=0)
        axes.set(xticks=[], frame_on=False)
        figure.suptitle(heading)
