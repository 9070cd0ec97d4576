"""Cuts a global batch into passes, and each pass into one share for each replica."""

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
    shares: list[Rows]  # By replica. Uneven and never padded: batch norm would count padding.
    copies: int  # How often each row is in it.


def in_batches(order: Rows, size: int) -> list[Rows]:
    return [order[start : start + size] for start in range(0, len(order), size)]


def share_out(
    rows: Rows, replicas: int, micro_batch_size: int | None, min_share: int = 1
) -> list[MicroBatch]:
    count = math.ceil(len(rows) / (micro_batch_size * replicas)) if micro_batch_size else 1
    passes = []
    for part in np.array_split(rows, count):
        copies = math.ceil(min_share * replicas / len(part))  # Repeating every row alike changes no mean.
        passes.append(MicroBatch(np.array_split(np.tile(part, copies), replicas), copies))
    return passes


def remaining_epochs(position: TrainingState, settings: TrainSettings) -> Iterator[int]:
    """The caller moves `position` on."""
    while position.epoch < settings.epochs and not position.out_of_patience(settings.patience):
        yield position.epoch
    if position.epoch < settings.epochs:
        emit(Note(f"stopping early: val_loss has not improved for {settings.patience} epoch(s)"))


def announce_resuming(position: TrainingState, total_steps: int) -> None:
    emit(Note(f"resuming from step {position.step:,} of {total_steps:,}"))
    # This is another MLflow run, and its curves should be whole.
    for step, loss in position.step_losses:
        emit(Metrics({"step_loss": loss}, int(step), "step"))
    for epoch, metrics in enumerate(position.history, 1):
        emit(Metrics(metrics, epoch))


def check_finite(loss: float, position: TrainingState, settings: TrainSettings) -> None:
    if not math.isfinite(loss):
        raise RunError(
            f"The loss became {loss} at step {position.step + 1}. Lower train.lr, which is {settings.lr:g}."
        )
