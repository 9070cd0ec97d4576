"""A registered classifier's answers, set against today's classes, which need not be its own."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.events import Progress, emit
from trainshed.problems.classification.metrics import Predictions
from trainshed.problems.interface import Counts, ExampleScores
from trainshed.problems.registered import RegisteredModel, Rows
from trainshed.serving.onednn import avoid_batch_of_one

LEAST_PROBABILITY = 1e-12  # Of a class that the model does not know, so that its loss stays finite.
SMALLEST = np.finfo(np.float64).tiny
REFUSED = "(refused)"


def predict_rows(
    model: RegisteredModel,
    rows: Rows,
    raw_input: Callable[[Rows], Any],
    at_once: int,
    may_refuse: bool = False,
) -> NDArray[np.float32]:
    """Return the log probabilities of the model's own classes. With `may_refuse`, a refused row is NaN."""
    predictor, found = model.load(), []
    predict = avoid_batch_of_one(lambda some: predictor.predict(raw_input(some)))

    def probabilities(some: Rows) -> NDArray[np.float64]:
        try:
            return np.array(predict(some)["probabilities"].tolist())
        except ValueError:
            if not may_refuse:
                raise
        # A model refuses a whole batch for one row, so halve the batch until that row stands alone.
        if half := len(some) // 2:
            return np.concatenate([probabilities(some[:half]), probabilities(some[half:])])
        return np.full((1, len(model.metadata["classes"])), np.nan)

    for start in range(0, len(rows), at_once):
        some = rows[start : start + at_once]
        found.append(np.log(probabilities(some).clip(SMALLEST)))
        emit(Progress(f"scoring version {model.folder.name}", start + len(some), len(rows)))
    return np.concatenate(found, dtype=np.float32)


def refusals_as_mistakes(
    classes: list[str], outputs: NDArray[np.float32]
) -> tuple[list[str], NDArray[np.float32]]:
    """Give the rows of NaN a class of their own, so that they are wrong, with about the loss of a guess."""
    refusal = np.log([*[0.4 / len(classes)] * len(classes), 0.6])
    padded = np.pad(outputs, [(0, 0), (0, 1)], constant_values=np.log(LEAST_PROBABILITY))
    padded[np.isnan(outputs).any(axis=1)] = refusal
    return [*classes, REFUSED], padded


def plain_score(answers: Predictions, metric: str, counts: Counts) -> float:
    return answers.scores("test", counts).metrics[metric]


def score_examples(
    own_classes: Sequence[str],
    own: Predictions,
    classes: list[str],
    score: Callable[[Predictions, str, Counts], float] = plain_score,
) -> ExampleScores:
    """`own` has labels among today's `classes`, and log probabilities of the model's `own_classes`."""
    column = {name: index for index, name in enumerate(dict.fromkeys([*classes, *own_classes]))}
    found = np.full((len(own.labels), len(column)), np.log(LEAST_PROBABILITY), np.float32)
    found[:, [column[name] for name in own_classes]] = own.log_probabilities
    answers = replace(own, log_probabilities=found)

    def among(allowed: Sequence[str]) -> ExampleScores:
        kept = [index for index, name in enumerate(own_classes) if name in allowed] or range(len(own_classes))
        some = own.log_probabilities[:, kept]
        rescaled = replace(own, log_probabilities=some - np.logaddexp.reduce(some, axis=1, keepdims=True))
        return score_examples([own_classes[index] for index in kept], rescaled, classes, score)

    known = set(own_classes)
    return ExampleScores(
        functools.partial(score, answers),
        dict(Counter(classes[label] for label in own.labels if classes[label] not in known)),
        correct=(answers.predicted == own.labels).astype(np.float64),
        predicted=np.array(list(column), object)[answers.predicted],
        losses=-found[np.arange(len(found)), own.labels].astype(np.float64),
        weights=own.weights,
        among=among,
    )
