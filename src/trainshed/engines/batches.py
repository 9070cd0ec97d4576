"""What both training loops share: splitting batches, counting epochs, resuming and the check for NaN."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.engines.checkpoints import TrainingState
from trainshed.engines.settings import TrainSettings
from trainshed.errors import InputError, RunError
from trainshed.events import Metrics, Note, Progress, emit, warn
from trainshed.serving.onednn import avoid_batch_of_one

Rows = NDArray[np.int64]

FEW_ROWS = 8  # Batch normalisation over fewer may not learn at all.
SHUFFLE_STREAM = 0  # Keeps the order independent of a problem's own random numbers.


@dataclass(frozen=True)
class MicroBatch:
    """The rows that all replicas together take in one forward and backward pass."""

    shards: list[Rows]  # One for each replica. They are never padded: batch norm would count padding.
    copies: int  # How often each row is repeated, so that no shard is too small.


def in_batches(order: Rows, size: int) -> list[Rows]:
    return [order[start : start + size] for start in range(0, len(order), size)]


def predict_in_batches(predict: Callable[[Rows], Any], count: int, size: int) -> NDArray[Any] | None:
    """Return the outputs for all of a split's rows, or None if it has none."""
    outputs = []
    for rows in in_batches(np.arange(count), size):
        outputs.append(np.asarray(avoid_batch_of_one(predict)(rows)))
        emit(Progress("scoring", int(rows[-1]) + 1, count))
    return np.concatenate(outputs) if outputs else None


def class_weights(
    given: Any, labels: NDArray[np.int64], classes: list[str], weights: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """Return the weight that `train.class_weights` gives each class, from the training labels."""
    if given == "balanced":
        totals = np.bincount(labels, weights, len(classes))
        return np.asarray(1 / np.where(totals > 0, totals, totals.max()), np.float64)
    if given and len(given) != len(classes):
        raise InputError(
            f"train.class_weights has {len(given)} weight(s), "
            f"and needs one for each class: {', '.join(classes)}."
        )
    return np.array(given or [1.0] * len(classes))


def split_batch(
    rows: Rows, replicas: int, micro_batch_size: int | None, min_shard_size: int = 1
) -> list[MicroBatch]:
    """Split a global batch into micro-batches, and each of those into one shard for each replica."""
    count = math.ceil(len(rows) / (micro_batch_size * replicas)) if micro_batch_size else 1
    micro_batches = []
    for part in np.array_split(rows, count):
        # Repeating every row alike changes no mean.
        copies = math.ceil(min_shard_size * replicas / len(part))
        micro_batches.append(MicroBatch(np.array_split(np.tile(part, copies), replicas), copies))
    return micro_batches


def remaining_epochs(state: TrainingState, settings: TrainSettings) -> Iterator[int]:
    """Yield each epoch until the last, or until early stopping. The caller advances `state`."""
    while state.epoch < settings.epochs and not state.should_stop_early(settings.patience):
        yield state.epoch
    if state.epoch < settings.epochs:
        emit(Note(f"stopping early: val_loss has not improved for {settings.patience} epoch(s)"))


def announce_resuming(state: TrainingState, total_steps: int) -> None:
    """Say where training resumes, and emit again the metrics from before the checkpoint."""
    emit(Note(f"resuming from step {state.step:,} of {total_steps:,}"))
    # A resumed job is a new MLflow run, whose curves should still start at step 0.
    for step, loss in state.step_losses:
        emit(Metrics({"step_loss": loss}, int(step), "step"))
    for epoch, metrics in enumerate(state.history, 1):
        emit(Metrics(metrics, epoch))


def warn_about_micro_batches(settings: TrainSettings, replicas: int) -> None:
    rows = (settings.micro_batch_size or settings.batch_size) * replicas
    if rows < settings.batch_size:
        effect = (
            "may keep the model from learning at all" if rows < FEW_ROWS else "changes the update a little"
        )
        warn(
            f"With train.micro_batch_size={settings.micro_batch_size}, batch normalisation sees at most "
            f"{rows:,} of a batch's {settings.batch_size:,} examples at once, which {effect}."
        )


def check_loss_splits(
    per_row: Callable[[Rows], Any], rows: int, settings: TrainSettings, replicas: int
) -> None:
    """Refuse a user's loss that would change with the way in which a batch is split, if it is split."""
    if (replicas > 1 or settings.micro_batch_size) and rows > 1:
        sample = np.arange(min(rows, 8))
        whole, *parts = (np.asarray(per_row(each)) for each in (sample, sample[:1], sample[1:]))
        if not np.isclose(whole.mean(), np.concatenate(parts).mean(), rtol=0.01):
            raise InputError(
                "The loss is neither a value for each example nor their mean, so devices or micro-batches "
                "cannot share a batch. Let it return a value for each example."
            )


def check_finite(loss: float, steps_before: int, settings: TrainSettings) -> None:
    if not math.isfinite(loss):
        raise RunError(
            f"The loss became {loss} at step {steps_before + 1}. Lower train.lr, which is {settings.lr:g}."
        )
