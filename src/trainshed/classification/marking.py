"""A registered classifier's answers, set against today's classes, which need not be its own."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.classification.metrics import Answers
from trainshed.events import Progress, emit
from trainshed.gate.exam import Rows
from trainshed.served import Served
from trainshed.workers.onednn import avoid_batch_of_one

LEAST_PROBABILITY = 1e-12  # Of a class that the model does not know, so that its loss stays finite.
SMALLEST = np.finfo(np.float64).tiny


def ask(
    model: Served, rows: Rows, raw_input: Callable[[Rows], Any], at_once: int, classes: list[str]
) -> NDArray[np.float32]:
    """Log probabilities of `classes`, and after them of those that only the model has."""
    own = model.metadata["classes"]
    column = {name: index for index, name in enumerate(dict.fromkeys([*classes, *own]))}
    found = np.full((len(rows), len(column)), np.log(LEAST_PROBABILITY), np.float32)
    predictor = model.load()
    its_columns = [column[name] for name in own]
    predict = avoid_batch_of_one(lambda some: predictor.predict(raw_input(some)))
    for start in range(0, len(rows), at_once):
        some = rows[start : start + at_once]
        probabilities = np.array(predict(some)["probabilities"].tolist())
        found[start : start + at_once, its_columns] = np.log(probabilities.clip(SMALLEST))
        emit(Progress(f"scoring version {model.folder.name}", start + len(some), len(rows)))
    return found


def unknown_classes(model: Served, answers: Answers, classes: list[str]) -> dict[str, int]:
    own = set(model.metadata["classes"])
    return dict(Counter(classes[label] for label in answers.labels if classes[label] not in own))
