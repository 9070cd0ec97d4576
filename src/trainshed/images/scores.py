"""A classifier's answers on a whole split."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trainshed.classification.metrics import Answers
from trainshed.events import Progress, emit
from trainshed.images.features import Embedded
from trainshed.picture_sets.arrays import Prepared
from trainshed.workers.onednn import avoid_batch_of_one

BATCH_SIZE = 64


def answer_all(split: Prepared | Embedded, log_probabilities: Callable[..., Any]) -> Answers:
    total = len(split.labels)
    inputs = split.pixels if isinstance(split, Prepared) else split.features
    batches = []
    for start in range(0, total, BATCH_SIZE):
        batches.append(avoid_batch_of_one(log_probabilities)(np.asarray(inputs[start : start + BATCH_SIZE])))
        emit(Progress("scoring", min(start + BATCH_SIZE, total), total))
    return Answers(split.labels, np.concatenate(batches))
