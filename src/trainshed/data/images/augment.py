"""Random flips and shifts that follow from the seed, the epoch and the example, and from nothing else."""

import functools

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trainshed.settings import Settings

AUGMENT_STREAM = 1  # The loop shuffles with stream 0.


class Augment(Settings):
    flip: bool = False
    shift: float = Field(0, ge=0, le=0.5)


class Augmenter:
    def __init__(self, settings: Augment, seed: int, pixels: NDArray[np.uint8]) -> None:
        self.flip = settings.flip
        self.reach = round(settings.shift * pixels.shape[1])
        self.seed = seed
        self.pixels = pixels

    def batch(self, rows: NDArray[np.int64], epoch: int) -> NDArray[np.uint8]:
        batch = np.asarray(self.pixels[rows])
        if not self.flip and not self.reach:
            return batch
        side, margin = batch.shape[1], (self.reach, self.reach)
        padded = np.pad(batch, ((0, 0), margin, margin, (0, 0)), mode="edge")
        draws = _draws(self.seed, epoch, len(self.pixels))[rows]
        for index, (down, right, coin) in enumerate(draws):
            top, left = (int(draw * (2 * self.reach + 1)) for draw in (down, right))
            shifted = padded[index, top : top + side, left : left + side]
            batch[index] = shifted[:, ::-1] if self.flip and coin < 0.5 else shifted
        return batch


@functools.lru_cache(maxsize=1)
def _draws(seed: int, epoch: int, examples: int) -> NDArray[np.float64]:
    return np.random.default_rng([seed, epoch, AUGMENT_STREAM]).random((examples, 3))
