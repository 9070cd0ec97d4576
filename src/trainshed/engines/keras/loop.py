"""The one training loop: epochs, validation, early stopping and checkpoints."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from trainshed.engines.checkpoints import Arrays, Checkpoint, load_checkpoint, save_checkpoint
from trainshed.engines.keras.learner import Learner, explaining_memory, reset_framework
from trainshed.engines.keras.objective import Objective
from trainshed.engines.keras.steps import Sums
from trainshed.engines.position import Position
from trainshed.engines.settings import TrainSettings
from trainshed.engines.shares import in_batches
from trainshed.errors import RunError
from trainshed.events import Caution, Metrics, Note, Progress, emit
from trainshed.records import Devices
from trainshed.workers.place import place

FEW_STEPS = 30
SHUFFLE_STREAM = 0  # Keeps the order independent of a problem's own random numbers.


@dataclass(frozen=True)
class Trained:
    model: keras.Model  # In float32 and outside any strategy, so that it can be served anywhere.
    curves: dict[str, list[float]]
    kept_epoch: int
    resumed_from_step: int


def train_model(
    objective: Objective, devices: Devices, settings: TrainSettings, seed: int, checkpoints: Path
) -> Trained | None:
    """Every worker of a job calls this. Only the chief writes checkpoints, and gets the model."""
    with explaining_memory(devices, settings):
        job = _Job(objective, devices, settings, seed, checkpoints)
        if 0 < job.total_steps < FEW_STEPS:
            emit(
                Caution(
                    f"Only {job.total_steps} updates in all, so the model may learn little. "
                    "Raise train.epochs, or lower train.batch_size."
                )
            )
        resumed_from_step = job.resume()
        job.run()
    if not place.is_chief:
        return None
    weights = job.best_weights or job.model.get_weights()
    history = job.position.history
    kept_epoch = job.position.best_epoch if job.best_weights else len(history)
    emit(Metrics({"kept_epoch": kept_epoch}))

    reset_framework(seed, "float32")
    model = objective.build()
    model.set_weights(weights)
    names = [name for name in (history[0] if history else ()) if name != "epoch_seconds"]
    curves = {name: [metrics[name] for metrics in history] for name in names}
    return Trained(model, curves, kept_epoch, resumed_from_step)


class _Job:
    def __init__(
        self, objective: Objective, devices: Devices, settings: TrainSettings, seed: int, checkpoints: Path
    ) -> None:
        self.objective = objective
        self.settings = settings
        self.seed = seed
        self.checkpoints = checkpoints
        self.steps_per_epoch = math.ceil(objective.sizes["train"] / settings.batch_size)
        self.total_steps = self.steps_per_epoch * settings.epochs
        self.position = Position()
        self.best_weights: Arrays = []
        self.saved_at = time.monotonic()

        learner = Learner(objective, devices, settings, seed, self.total_steps)
        self.model, self.optimizer = learner.model, learner.optimizer
        self.steps, self.feed = learner.steps, learner.feed
        self.variables = [*self.model.variables, *self.optimizer.variables]

    def resume(self) -> int:
        if checkpoint := load_checkpoint(self.checkpoints):
            self.position, self.best_weights = checkpoint.position, checkpoint.best_weights
            for variable, value in zip(self.variables, checkpoint.variables, strict=True):
                variable.assign(value)
            emit(Note(f"resuming from step {self.position.step:,} of {self.total_steps:,}"))
            for epoch, metrics in enumerate(self.position.history, 1):
                emit(Metrics(metrics, epoch))  # This is another MLflow run, and its curves should be whole.
        return self.position.step

    def run(self) -> None:
        position, settings = self.position, self.settings
        while position.epoch < settings.epochs and not position.out_of_patience(settings.patience):
            self._train_epoch()
            self._finish_epoch()
        if position.epoch < settings.epochs:
            emit(Note(f"stopping early: val_loss has not improved for {settings.patience} epoch(s)"))

    def _train_epoch(self) -> None:
        position, epoch = self.position, self.position.epoch
        order = np.random.default_rng([self.seed, epoch, SHUFFLE_STREAM]).permutation(
            self.objective.sizes["train"]
        )
        steps_done = position.step - epoch * self.steps_per_epoch
        remaining = in_batches(order, self.settings.batch_size)[steps_done:]
        started = time.monotonic() - position.seconds
        for batch in self.feed(remaining, lambda rows: self.objective.train_batch(rows, epoch)):
            self._add(self.steps.train(batch), position.sums)
            position.step += 1
            position.seconds = time.monotonic() - started
            if time.monotonic() - self.saved_at >= self.settings.checkpoint_seconds:
                self._save()
            emit(Progress("training", position.step, self.total_steps))

    def _finish_epoch(self) -> None:
        position, sizes = self.position, self.objective.sizes
        val_sums: Sums = {}
        batches = in_batches(np.arange(sizes["val"]), self.settings.batch_size)
        for batch in self.feed(batches, self.objective.val_batch):
            self._add(self.steps.validate(batch), val_sums)
        metrics = {
            **{f"train_{name}": total / sizes["train"] for name, total in position.sums.items()},
            **{f"val_{name}": total / sizes["val"] for name, total in val_sums.items()},
            "lr": float(self.optimizer.learning_rate),
            "epoch_seconds": position.seconds,
        }
        position.history.append(metrics)
        position.sums, position.seconds = {}, 0
        if self.settings.patience is not None and position.best_epoch == position.epoch:
            self.best_weights = self.model.get_weights()
        self._save()
        emit(Metrics(metrics, position.epoch))

    def _add(self, sums: Sums, totals: Sums) -> None:
        if not math.isfinite(sums["loss"]):
            raise RunError(
                f"The loss became {sums['loss']} at step {self.position.step + 1}. "
                f"Lower train.lr, which is {self.settings.lr:g}."
            )
        for name, value in sums.items():
            totals[name] = totals.get(name, 0) + value

    def _save(self) -> None:
        if place.is_chief:
            values = [variable.numpy() for variable in self.variables]
            save_checkpoint(self.checkpoints, Checkpoint(self.position, values, self.best_weights))
        self.saved_at = time.monotonic()
