"""The judge's scores: on samples, by chance, and on real pictures."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from trainshed.events import Caution, emit
from trainshed.generation.judge import Judge
from trainshed.generation.judge_inputs import Pixels
from trainshed.picture_sets.arrays import open_split
from trainshed.records import Dataset

MOST_REAL_PICTURES = 2000
WEAK_JUDGE = 0.8  # Its accuracy on real pictures.


def judged(
    draw: Callable[[NDArray[np.int64]], Pixels], judge: Judge, dataset: Dataset, samples: int
) -> dict[str, float]:
    labels = np.repeat(judge.known, max(samples // len(judge.known), 1))
    said = judge.labels_of(draw(labels), np.arange(len(labels)))
    metrics = {
        "test_judge_accuracy": float(np.mean(said == labels)),
        # What the same samples would get if they had nothing to do with the class that was asked for.
        "baseline_judge_accuracy": float(np.isin(said, judge.known).mean() / len(judge.known)),
    }
    test = open_split(dataset, "test")
    if len(real := np.flatnonzero(np.isin(test.labels, judge.known))):
        some = np.sort(np.random.default_rng(0).permutation(real)[:MOST_REAL_PICTURES])
        on_real = float(np.mean(judge.labels_of(test.pixels, some) == test.labels[some]))
        metrics["real_judge_accuracy"] = on_real
        if on_real < WEAK_JUDGE:
            hint = " It may need another evaluate.judge_range." * judge.inputs.are_floats
            emit(
                Caution(
                    f"evaluate.judge gets only {on_real:.0%} of the real test pictures right, so its word "
                    f"on the samples says little.{hint}"
                )
            )
    return metrics
