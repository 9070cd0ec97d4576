"""What both training loops share: splitting batches, counting epochs, resuming and the check for NaN."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainshed.engines.checkpoints import TrainingState
from trainshed.engines.settings import TrainSettings
from trainshed.errors import RunError
from trainshed.events import Metrics, Note, emit

Rows = NDArray[np.int64]

SHUFFLE_STREAM = 0  # Keeps the order independent of a problem's own random numbers.


@dataclass(frozen=True)
class MicroBatch:
    """The rows that all replicas together take in one forward and backward pass."""

    shards: list[Rows]  # One for each replica. They are never padded: batch norm would count padding.
    copies: int  # How often each row is repeated, so that no shard is too small.


def in_batches(order: Rows, size: int) -> list[Rows]:
    return [order[start : start + size] for start in range(0, len(order), size)]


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


def check_finite(loss: float, state: TrainingState, settings: TrainSettings) -> None:
    if not math.isfinite(loss):
        raise RunError(
            f"The loss became {loss} at step {state.step + 1}. Lower train.lr, which is {settings.lr:g}."
        )
