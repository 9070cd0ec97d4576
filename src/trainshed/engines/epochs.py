"""What the Keras loop and the PyTorch loop share: the run of epochs, and what is said about it."""

import math
from collections.abc import Iterator

from trainshed.engines.position import Position
from trainshed.engines.settings import TrainSettings
from trainshed.errors import RunError
from trainshed.events import Metrics, Note, emit

SHUFFLE_STREAM = 0  # Keeps the order independent of a problem's own random numbers.


def remaining_epochs(position: Position, settings: TrainSettings) -> Iterator[int]:
    """The caller moves `position` on."""
    while position.epoch < settings.epochs and not position.out_of_patience(settings.patience):
        yield position.epoch
    if position.epoch < settings.epochs:
        emit(Note(f"stopping early: val_loss has not improved for {settings.patience} epoch(s)"))


def announce_resuming(position: Position, total_steps: int) -> None:
    emit(Note(f"resuming from step {position.step:,} of {total_steps:,}"))
    # This is another MLflow run, and its curves should be whole.
    for step, loss in position.step_losses:
        emit(Metrics({"step_loss": loss}, int(step), "step"))
    for epoch, metrics in enumerate(position.history, 1):
        emit(Metrics(metrics, epoch))


def check_finite(loss: float, position: Position, settings: TrainSettings) -> None:
    if not math.isfinite(loss):
        raise RunError(
            f"The loss became {loss} at step {position.step + 1}. Lower train.lr, which is {settings.lr:g}."
        )
