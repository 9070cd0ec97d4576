"""The loss of each held-out picture, at its fixed noise."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.classification.metrics import baseline_name
from trainshed.engines.shares import Rows, in_batches
from trainshed.events import Progress, emit
from trainshed.generation.paths import Baseline, fixed_points, losses
from trainshed.picture_sets.arrays import Prepared, open_split
from trainshed.records import Dataset, Scores, Split
from trainshed.workers.onednn import avoid_batch_of_one

BATCH_SIZE = 64


def losses_of(velocity: Callable[..., Any], split: Prepared, rows: Rows) -> NDArray[np.float64]:
    found = []
    for index, some in enumerate(in_batches(rows, BATCH_SIZE)):
        asked = fixed_points(split, some)
        predicted = avoid_batch_of_one(velocity)(asked.noisy, asked.times, asked.labels)
        found.append(losses(np.asarray(predicted), asked))
        emit(Progress("scoring", index * BATCH_SIZE + len(some), len(rows)))
    return np.concatenate(found)


def score(velocity: Callable[..., Any], dataset: Dataset, name: Split) -> Scores:
    split, baseline = open_split(dataset, name), Baseline(open_split(dataset, "train"))
    rows = np.arange(len(split.labels))
    loss, trivial = (float(losses_of(each, split, rows).mean()) for each in (velocity, baseline.velocity))
    return Scores(
        metrics={f"{name}_loss": loss, f"{baseline_name(name)}_loss": trivial}, beats_baseline=loss < trivial
    )
