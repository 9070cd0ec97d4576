"""Random flips and shifts that follow from the seed, the epoch and the example, and from nothing else."""

import functools

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trainshed.data.prepared import Images
from trainshed.settings import Settings

AUGMENT_STREAM = 1  # The loop shuffles with stream 0.


class Augment(Settings):
    """The settings of augmentation. `shift` is a fraction of the image's side."""

    flip: bool = False
    shift: float = Field(0, ge=0, le=0.5)


class Augmenter:
    def __init__(self, settings: Augment, seed: int, pixels: Images) -> None:
        self.flip = settings.flip
        self.max_shift = round(settings.shift * pixels.shape[1])
        self.seed = seed
        self.pixels = pixels

    def batch(self, rows: NDArray[np.int64], epoch: int) -> NDArray[np.uint8]:
        """Return the images in these rows, augmented as they are in this epoch."""
        batch = np.asarray(self.pixels[rows])
        if not self.flip and not self.max_shift:
            return batch
        side, channels = batch.shape[1], batch.shape[3]
        offsets = _random_numbers(self.seed, epoch, len(self.pixels))[rows, :2] * (2 * self.max_shift + 1)
        # The lines and columns to take. Past the edge, the last one repeats.
        taken = (np.arange(side) + offsets.astype(int)[..., None] - self.max_shift).clip(0, side - 1)
        if self.flip:
            # Flips alternate, so that two epochs in a row show each image both ways.
            is_flipped = (_random_numbers(self.seed, 0, len(self.pixels))[rows, 2] < 0.5) ^ bool(epoch % 2)
            taken[is_flipped, 1] = taken[is_flipped, 1, ::-1]
        # Single bytes are quicker to take than pixels, and `take` lets other threads run.
        bytes_taken = (taken[:, 1, :, None] * channels + np.arange(channels)).reshape(len(batch), -1)
        for image, lines, columns in zip(
            batch.reshape(len(batch), side, -1), taken[:, 0], bytes_taken, strict=True
        ):
            image.take(lines, axis=0).take(columns, axis=1, out=image, mode="clip")
        return batch


@functools.lru_cache(maxsize=2)
def _random_numbers(seed: int, epoch: int, examples: int) -> NDArray[np.float64]:
    """Return three numbers in [0, 1) for each example: for its two shifts and its flip."""
    return np.random.default_rng([seed, epoch, AUGMENT_STREAM]).random((examples, 3))
