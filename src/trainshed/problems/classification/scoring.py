"""Scores a registered classifier on today's test set, whose classes may differ from its own."""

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

MIN_PROBABILITY = 1e-12  # Given to a class that the model does not know, so that its loss stays finite.
REFUSED = "(refused)"


def predict_rows(
    model: RegisteredModel,
    rows: Rows,
    raw_input: Callable[[Rows], Any],
    batch_size: int,
    may_refuse: bool = False,
) -> NDArray[np.float32]:
    """Return the log probabilities of the model's own classes. With `may_refuse`, a refused row is NaN."""
    predictor, outputs = model.load(), []
    predict = avoid_batch_of_one(lambda batch: predictor.predict(raw_input(batch)))

    def probabilities(batch: Rows) -> NDArray[np.float64]:
        try:
            return np.array(predict(batch)["probabilities"].tolist())
        except ValueError:
            if not may_refuse:
                raise
        # A model refuses a whole batch for one row, so halve the batch until that row stands alone.
        if half := len(batch) // 2:
            return np.concatenate([probabilities(batch[:half]), probabilities(batch[half:])])
        return np.full((1, len(model.metadata["classes"])), np.nan)

    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        outputs.append(np.log(probabilities(batch).clip(np.finfo(np.float64).tiny)))
        emit(Progress(f"scoring version {model.folder.name}", start + len(batch), len(rows)))
    return np.concatenate(outputs, dtype=np.float32)


def refusals_as_mistakes(
    classes: list[str], outputs: NDArray[np.float32]
) -> tuple[list[str], NDArray[np.float32]]:
    """Give the rows of NaN a class of their own, so that they are wrong, with about the loss of a guess."""
    refusal = np.log([*[0.4 / len(classes)] * len(classes), 0.6])
    padded = np.pad(outputs, [(0, 0), (0, 1)], constant_values=np.log(MIN_PROBABILITY))
    padded[np.isnan(outputs).any(axis=1)] = refusal
    return [*classes, REFUSED], padded


def compute_metric(predictions: Predictions, metric: str, counts: Counts) -> float:
    return predictions.scores("test", counts).metrics[metric]


def score_examples(
    own_classes: Sequence[str],
    own: Predictions,
    classes: list[str],
    score: Callable[[Predictions, str, Counts], float] = compute_metric,
) -> ExampleScores:
    """Align a model's predictions with today's classes, and return its per-example results.

    `own` has labels among today's `classes`, and log probabilities of the model's `own_classes`.
    """
    column = {name: index for index, name in enumerate(dict.fromkeys([*classes, *own_classes]))}
    aligned = np.full((len(own.labels), len(column)), np.log(MIN_PROBABILITY), np.float32)
    aligned[:, [column[name] for name in own_classes]] = own.log_probabilities
    predictions = replace(own, log_probabilities=aligned)

    def restricted_to(allowed: Sequence[str]) -> ExampleScores:
        kept = [index for index, name in enumerate(own_classes) if name in allowed] or range(len(own_classes))
        subset = own.log_probabilities[:, kept]
        rescaled = replace(own, log_probabilities=subset - np.logaddexp.reduce(subset, axis=1, keepdims=True))
        return score_examples([own_classes[index] for index in kept], rescaled, classes, score)

    known = set(own_classes)
    return ExampleScores(
        functools.partial(score, predictions),
        dict(Counter(classes[label] for label in own.labels if classes[label] not in known)),
        correct=(predictions.predicted == own.labels).astype(np.float64),
        predicted=np.array(list(column), object)[predictions.predicted],
        losses=-aligned[np.arange(len(aligned)), own.labels].astype(np.float64),
        weights=own.weights,
        restricted_to=restricted_to,
    )
