"""The seeded noise from which an image is generated."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SEEDS = range(2**32)


def checked_seed(row: int, seed: Any) -> int:
    if not isinstance(seed, int | np.integer) or int(seed) not in SEEDS:
        raise ValueError(f"Row {row} has the seed {seed}. Give a whole number from 0 to {SEEDS[-1]}.")
    return int(seed)


def initial_noise(seeds: NDArray[np.int64], shape: list[int]) -> NDArray[np.float32]:
    # NumPy keeps the stream of RandomState the same in every release, and not that of default_rng.
    return np.array([np.random.RandomState(seed).standard_normal(shape) for seed in seeds], np.float32)
