"""The flow-matching loss and its baseline.

A model sees a point on the straight path from noise, at time 0, to an image, at time 1, and predicts the
velocity along that path.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainshed.data.prepared import PixelSplit
from trainshed.engines.batches import Rows, in_batches
from trainshed.serving.onednn import avoid_batch_of_one

Floats = NDArray[np.float32]
BASELINE_EXAMPLES = 2000
MIN_VARIANCE = 0.01  # Else a pixel that never varied would make the baseline absurdly sure of it.
BATCH_SIZE = 64


class PathPoints(NamedTuple):
    noisy: Floats
    times: Floats
    labels: NDArray[np.int64]
    velocities: Floats  # The targets.


class Baseline:
    """Predicts the best velocity given only each pixel's mean and variance, and no shape or class."""

    def __init__(self, train: PixelSplit) -> None:
        rows = range(0, len(train.labels), max(len(train.labels) // BASELINE_EXAMPLES, 1))
        self.mean = sum(scale_pixels(train.pixels[row]) for row in rows) / np.float32(len(rows))
        squares = sum(np.square(scale_pixels(train.pixels[row]) - self.mean) for row in rows)
        self.variance = squares / np.float32(len(rows)) + MIN_VARIANCE

    def velocity(self, noisy: Floats, times: Floats, labels: NDArray[np.int64]) -> Floats:
        time = times[:, None, None, None]
        slope = (time * self.variance - (1 - time)) / (time**2 * self.variance + (1 - time) ** 2)
        return np.asarray(self.mean + slope * (noisy - time * self.mean), np.float32)


def scale_pixels(pixels: NDArray[np.uint8]) -> Floats:
    return np.asarray(pixels, np.float32) / 127.5 - 1


def sample_points(
    pixels: NDArray[np.uint8],
    labels: NDArray[np.int64],
    times: Iterable[float],
    generators: Iterable[np.random.Generator],
) -> PathPoints:
    """Draw noise for each image from its own generator, and return the path's point at its time."""
    images, when = scale_pixels(pixels), np.array(list(times), np.float32)
    noise = np.stack([each.standard_normal(images.shape[1:], np.float32) for each in generators])
    velocities = images - noise
    return PathPoints(noise + when[:, None, None, None] * velocities, when, labels, velocities)


def evaluation_points(split: PixelSplit, rows: Rows) -> PathPoints:
    """Seed each image's noise and time from its content, so that every model and seed meets the same."""
    generators = [np.random.default_rng(list(split.digests[row].encode())) for row in rows]
    times = [each.random() for each in generators]
    return sample_points(split.pixels[rows], split.labels[rows], times, generators)


def mean_squared_errors(predicted: Floats, points: PathPoints) -> NDArray[np.float64]:
    return np.asarray(np.square(predicted - points.velocities).mean(axis=(1, 2, 3), dtype=np.float64))


def example_losses(velocity: Callable[..., Any], split: PixelSplit, rows: Rows) -> NDArray[np.float64]:
    def of_batch(batch: Rows) -> NDArray[np.float64]:
        points = evaluation_points(split, batch)
        predicted = avoid_batch_of_one(velocity)(points.noisy, points.times, points.labels)
        return mean_squared_errors(np.asarray(predicted), points)

    return np.concatenate(list(map(of_batch, in_batches(rows, BATCH_SIZE))))
