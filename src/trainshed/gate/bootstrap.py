"""A paired bootstrap: both models are scored on the same resamples of the test examples."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from trainshed.gate.exam import Counts

FEWEST_RESAMPLES = 2000
FEWEST_IN_A_TAIL = 20


def interval_of(
    gain: Callable[[Counts], float], groups: Sequence[str], confidence: float
) -> tuple[float, float]:
    """Two-sided, by percentiles. The seed is fixed, so the same two models always get the same verdict."""
    names, group_of = np.unique(groups, return_inverse=True)
    tail = (1 - confidence) / 2
    random = np.random.default_rng(0)
    gains = []
    for _ in range(max(FEWEST_RESAMPLES, math.ceil(FEWEST_IN_A_TAIL / tail))):
        drawn = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        gains.append(gain(drawn[group_of]))
    low, high = np.nanquantile(gains, [tail, 1 - tail])
    return float(low), float(high)
