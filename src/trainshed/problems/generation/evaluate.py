"""Scores a generator by its loss on each image, and shows its samples, to the eye and to a classifier."""

import functools
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.cache.atomic import read_json
from trainshed.cache.digests import digest_of
from trainshed.data.images.decoding import give_same_pixels
from trainshed.data.prepared import PixelSplit, open_split, reader_settings
from trainshed.engines.batches import Rows, in_batches
from trainshed.events import Note, Progress, emit, warn
from trainshed.plotting import saving_figure, tick_labels
from trainshed.problems import scorer
from trainshed.problems.generation import flow_matching
from trainshed.problems.generation.evaluator import Evaluator, score_samples
from trainshed.problems.generation.flow_matching import Baseline, Floats, example_losses
from trainshed.problems.interface import ExampleScores
from trainshed.problems.scorer import Outputs, Servable
from trainshed.records import Dataset
from trainshed.serving.generation import BATCH_SIZE, Predictor
from trainshed.serving.image_reader import Reader

MAX_GRID_ROWS = 30
GRID_COLUMNS = 10
INCHES_PER_SAMPLE = 0.6


class Scorer(scorer.Scorer):
    batch_size = flow_matching.BATCH_SIZE
    baseline_name = "knowing only each pixel's mean and variance"

    @cached_property
    def images(self) -> PixelSplit:
        return open_split(self.dataset, self.split)

    def targets(self, rows: Rows) -> NDArray[np.int64]:
        return self.images.labels[rows]

    def cache_keys(self, model: Servable) -> list[str]:
        """The loss also depends on the image's class, and on how the image was read."""
        reader = reader_settings(self.dataset)
        return [digest_of([row.digest, row.target, reader]) for row in self.examples]

    def predict(self, predictor: Any, rows: Rows) -> Outputs:
        theirs, ours = Reader.of(predictor.description["reader"]), Reader.of(reader_settings(self.dataset))
        if not give_same_pixels(theirs, ours):
            raise ValueError(
                "it was trained with another data.image_size, data.channels or data.resize, "
                "or on another range of pixel values, and losses on other pixels cannot be compared"
            )
        own = predictor.classes
        # A class that the model does not know gets its unconditional label.
        own_labels = np.array([own.index(name) if name in own else len(own) for name in self.dataset.classes])

        def velocity(noisy: Floats, times: Floats, labels: NDArray[np.int64]) -> Floats:
            return np.asarray(predictor.velocity(noisy, times, own_labels[labels]))

        return example_losses(velocity, self.images, rows)

    def score(self, model: Servable, outputs: Outputs, rows: Rows) -> ExampleScores:
        return ExampleScores(self.with_own_metrics(rows, lambda: outputs), losses=outputs)

    def baseline(self) -> dict[str, float]:
        velocity = Baseline(open_split(self.dataset, "train")).velocity
        return {"loss": float(example_losses(velocity, self.images, np.arange(len(self.examples))).mean())}

    def calibrate(self, model: Servable) -> dict[str, Any]:
        guidance = self.scoring.settings.guidance
        if guidance != 1 and not read_json(model.data / "model.json")["guidable"]:
            warn("The model has never been trained without a class, so evaluate.guidance is taken as 1.")
            guidance = 1
        return {"guidance": float(guidance), "steps": self.scoring.settings.steps}

    def more_metrics(self, model: Servable, outputs: Outputs) -> dict[str, float]:
        settings, judge = self.scoring.settings, self.scoring.evaluators.get("judge")
        if self.split != "test":
            return {}
        if not judge:
            emit(Note("no classifier has looked at the samples: name a registered one in evaluate.judge"))
            return {}
        evaluator = Evaluator(judge, self.dataset, settings.judge_range)
        return score_samples(
            functools.partial(_generate, model.load()), evaluator, self.dataset, settings.samples
        )

    def report(self, model: Servable, outputs: Outputs, folder: Path) -> None:
        _plot_samples(model.load(), self.dataset, folder / "samples.png")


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
