"""Random flips and shifts that follow from the seed, the epoch and the example, and from nothing else."""

import functools

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trainshed.settings import Settings

AUGMENT_STREAM = 1  # The loop shuffles with stream 0.


class Augment(Settings):
    """The settings of augmentation. `shift` is a fraction of the image's side."""

    flip: bool = False
    shift: float = Field(0, ge=0, le=0.5)


class Augmenter:
    def __init__(self, settings: Augment, seed: int, pixels: NDArray[np.uint8]) -> None:
        self.flip = settings.flip
        self.max_shift = round(settings.shift * pixels.shape[1])
        self.seed = seed
        self.pixels = pixels

    def batch(self, rows: NDArray[np.int64], epoch: int) -> NDArray[np.uint8]:
        """Return the images in these rows, augmented as they are in this epoch."""
        batch = np.asarray(self.pixels[rows])
        if not self.flip and not self.max_shift:
            return batch
        side, margin = batch.shape[1], (self.max_shift, self.max_shift)
        padded = np.pad(batch, ((0, 0), margin, margin, (0, 0)), mode="edge")
        numbers = _random_numbers(self.seed, epoch, len(self.pixels))[rows]
        for index, (down, right, coin) in enumerate(numbers):
            top, left = (int(number * (2 * self.max_shift + 1)) for number in (down, right))
            shifted = padded[index, top : top + side, left : left + side]
            batch[index] = shifted[:, ::-1] if self.flip and coin < 0.5 else shifted
        return batch


@functools.lru_cache(maxsize=1)
def _random_numbers(seed: int, epoch: int, examples: int) -> NDArray[np.float64]:
    """Return three numbers in [0, 1) for each example: for its two shifts and its flip."""
    return np.random.default_rng([seed, epoch, AUGMENT_STREAM]).random((examples, 3))
