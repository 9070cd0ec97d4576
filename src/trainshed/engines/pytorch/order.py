"""Which rows go together, so that next to no compute is spent on padding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.engines.epochs import SHUFFLE_STREAM
from trainshed.engines.shares import Rows, in_batches

BATCHES_SORTED_TOGETHER = 100  # More would pad less, but put the same rows together in every epoch.


def training_batches(lengths: NDArray[Any], size: int, seed: int, epoch: int) -> list[Rows]:
    """Every row once, in global batches of like lengths. The devices have no say in it."""
    random = np.random.default_rng([seed, epoch, SHUFFLE_STREAM])
    pools = in_batches(random.permutation(len(lengths)), size * BATCHES_SORTED_TOGETHER)
    batches = [batch for pool in pools for batch in by_length(pool, lengths, size)]
    return [batches[index] for index in random.permutation(len(batches))]


def by_length(rows: Rows, lengths: NDArray[Any], size: int) -> list[Rows]:
    return in_batches(rows[np.argsort(-lengths[rows], kind="stable")], size)


def passes_of(batch: Rows, replica: int, replicas: int, rows_at_once: int) -> list[Rows]:
    """Dealt in turn, so that replicas get equal work. A short batch may leave one with no pass."""
    return in_batches(batch[replica::replicas], rows_at_once)
