"""The Keras training loop: epochs, validation, early stopping and checkpoints. One update is in step.py."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.batches import (
    SHUFFLE_STREAM,
    announce_resuming,
    check_finite,
    in_batches,
    remaining_epochs,
    warn_about_micro_batches,
)
from trainshed.engines.checkpoints import Arrays, Checkpoint, TrainingState, load_checkpoint, save_checkpoint
from trainshed.engines.keras.devices import activate, reset_framework
from trainshed.engines.keras.export import SEED_STATE
from trainshed.engines.keras.objective import Feeder, Objective
from trainshed.engines.keras.optimizers import WeightAverage, build_optimizer
from trainshed.engines.keras.step import PendingSums, Steps, Sums, learning_batch_norms, uses_xla
from trainshed.engines.settings import TrainSettings
from trainshed.engines.warm_start import Weights, matching_weights
from trainshed.errors import InputError, RunError
from trainshed.events import Metrics, Progress, emit, warn
from trainshed.records import Devices
from trainshed.workers.network import this_worker

FEW_STEPS = 30  # A job with fewer updates gets a warning, unless it has a warm start.


@dataclass(frozen=True)
class Trained:
    """A trained model and its learning curves."""

    model: keras.Model  # In float32 and outside any strategy, so that it can be served anywhere.
    curves: dict[str, list[float]]
    kept_epoch: int
    resumed_from_step: int


def train_model(
    objective: Objective,
    devices: Devices,
    settings: TrainSettings,
    seed: int,
    checkpoints: Path,
    average_decay: float = 0,
    initial: Weights | None = None,
) -> Trained | None:
    """Train a model, resuming from the newest checkpoint if there is one.

    Every worker of a job calls this. Only the chief writes checkpoints and gets the model; the rest get None.
    """
    with explaining_failures(devices, settings):
        loop = _TrainingLoop(objective, devices, settings, seed, checkpoints, average_decay, initial)
        if 0 < loop.total_steps < FEW_STEPS and not initial:
            warn(
                f"Only {loop.total_steps} updates in all, so the model may learn little. "
                "Raise train.epochs, or lower train.batch_size."
            )
        resumed_from_step = loop.resume()
        loop.run()
    if not this_worker.is_chief:
        return None
    with loop.average.swapped_in():
        weights = loop.best_weights or loop.model.get_weights()
    kept_epoch = loop.state.best_epoch if loop.best_weights else loop.state.epoch
    emit(Metrics({"kept_epoch": kept_epoch}))

    reset_framework(seed, "float32")
    model = objective.build()
    model.set_weights(weights)
    return Trained(model, loop.state.curves, kept_epoch, resumed_from_step)


class TrainingSetup:
    """A model with its optimizer, steps and batch loader, set up on the job's devices."""

    def __init__(
        self, objective: Objective, devices: Devices, settings: TrainSettings, seed: int, total_steps: int
    ) -> None:
        self.strategy = activate(devices)
        reset_framework(seed, devices.precision)
        with self.strategy.scope(), tf.variable_creator_scope(_variable_creator(devices)):
            self.model = objective.build()
            if not self.model.trainable_variables:
                raise InputError("The model has no trainable weights.")
            self.optimizer = build_optimizer(settings, self.model, total_steps, devices.precision)
        if learning_batch_norms(self.model):
            warn_about_micro_batches(settings, devices.replicas)
        with_xla = uses_xla(settings.compile, devices, objective, self.model)
        self.steps = Steps(self.strategy, objective, self.model, self.optimizer, with_xla)
        self.feed = Feeder(self.strategy, settings.micro_batch_size).feed


@contextmanager
def explaining_failures(devices: Devices, settings: TrainSettings) -> Iterator[None]:
    """Turn a device's lack of memory, or an operation that XLA lacks, into advice on a setting."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        rows = min(settings.batch_size // devices.replicas, settings.micro_batch_size or settings.batch_size)
        more = ", or raise strategy.simulated_memory_mb" if devices.simulated and devices.gpus else ""
        raise RunError(
            f"A device ran out of memory on {rows:,} examples at once. "
            f"Set train.micro_batch_size={max(rows // 2, 1)} to make the same update in micro-batches{more}."
        ) from error
    except tf.errors.InvalidArgumentError as error:
        if not (operation := re.search(r"unsupported operations.*? on XLA_\w+: (\w+)", error.message)):
            raise
        raise RunError(f"XLA cannot compile the model's {operation[1]}. Set train.compile=false.") from error


class _TrainingLoop:
    def __init__(
        self,
        objective: Objective,
        devices: Devices,
        settings: TrainSettings,
        seed: int,
        checkpoints: Path,
        average_decay: float,
        initial: Weights | None,
    ) -> None:
        self.objective = objective
        self.settings = settings
        self.seed = seed
        self.checkpoints = checkpoints
        self.steps_per_epoch = math.ceil(objective.sizes["train"] / settings.batch_size)
        self.total_steps = self.steps_per_epoch * settings.epochs
        self.state = TrainingState()
        self.best_weights: Arrays = []
        self.saved_at = time.monotonic()
        self.unread: PendingSums | None = None  # The last step's.

        setup = TrainingSetup(objective, devices, settings, seed, self.total_steps)
        self.model, self.optimizer = setup.model, setup.optimizer
        self.steps, self.feed = setup.steps, setup.feed
        if initial:
            weights = [each for each in self.model.variables if not each.path.endswith(SEED_STATE)]
            by_place = {str(place): variable for place, variable in enumerate(weights)}
            for place, value in matching_weights(
                {n: each.shape for n, each in by_place.items()}, initial
            ).items():
                by_place[place].assign(value)
        self.average = WeightAverage(self.model, average_decay)
        self.variables = [*self.model.variables, *self.optimizer.variables, *self.average.variables]

    def resume(self) -> int:
        """Restore the newest checkpoint, and return its step, or 0."""
        if checkpoint := load_checkpoint(self.checkpoints):
            self.state, self.best_weights = checkpoint.state, checkpoint.best_weights
            for variable, value in zip(self.variables, checkpoint.variables, strict=True):
                variable.assign(value)
            announce_resuming(self.state, self.total_steps)
        return self.state.step

    def run(self) -> None:
        for epoch in remaining_epochs(self.state, self.settings):
            self._train_epoch(epoch)
            with self.average.swapped_in():
                self._finish_epoch()
            self._save_checkpoint()
            emit(Metrics(self.state.history[-1], self.state.epoch))

    def _train_epoch(self, epoch: int) -> None:
        state = self.state
        random = np.random.default_rng([self.seed, epoch, SHUFFLE_STREAM])
        order = random.permutation(self.objective.sizes["train"])
        steps_done = state.step - epoch * self.steps_per_epoch
        remaining = in_batches(order, self.settings.batch_size)[steps_done:]
        started = time.monotonic() - state.seconds
        for batch in self.feed(remaining, lambda rows: self.objective.train_batch(rows, epoch)):
            pending = self.steps.train(batch)
            self._read_last_step()  # Only now, so that the devices have work while we wait.
            self.unread = pending
            self.average.update(state.step)
            state.step += 1
            state.seconds = time.monotonic() - started
            if time.monotonic() - self.saved_at >= self.settings.checkpoint_seconds:
                self._save_checkpoint()
            emit(Progress("training", state.step, self.total_steps))
        self._read_last_step()

    def _read_last_step(self) -> None:
        if self.unread:
            self._add_metrics(self.unread(), self.state.sums, self.state.step - 1)
            self.unread = None

    def _finish_epoch(self) -> None:
        """Validate, record the epoch's metrics, and keep the weights if they are the best so far."""
        state, sizes = self.state, self.objective.sizes
        val_sums: Sums = {}
        batches = in_batches(np.arange(sizes["val"]), self.settings.batch_size)
        for batch in self.feed(batches, self.objective.val_batch):
            self._add_metrics(self.steps.validate(batch)(), val_sums, state.step)
        metrics = {
            **{f"train_{name}": total / sizes["train"] for name, total in state.sums.items()},
            **{f"val_{name}": total / sizes["val"] for name, total in val_sums.items()},
            "lr": float(self.optimizer.learning_rate.numpy()),  # float() refuses a mirrored variable.
            "epoch_seconds": state.seconds,
        }
        state.history.append(metrics)
        state.sums, state.seconds = {}, 0
        if self.settings.patience is not None and state.best_epoch == state.epoch:
            self.best_weights = self.model.get_weights()

    def _add_metrics(self, sums: Sums, totals: Sums, step: int) -> None:
        check_finite(sums["loss"], step, self.settings)
        for name, value in sums.items():
            totals[name] = totals.get(name, 0) + value

    def _save_checkpoint(self) -> None:
        self._read_last_step()
        if this_worker.is_chief:
            values = [variable.numpy() for variable in self.variables]
            save_checkpoint(self.checkpoints, Checkpoint(self.state, values, self.best_weights))
        self.saved_at = time.monotonic()


def _variable_creator(devices: Devices) -> Callable[..., tf.Variable]:
    def create(next_creator: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        # Replicas share one copy, and TensorFlow refuses their writes to it, such as dropout's to its seed.
        if devices.strategy == "central_storage" and options["aggregation"] == tf.VariableAggregation.NONE:
            options["aggregation"] = tf.VariableAggregation.ONLY_FIRST_REPLICA
        return next_creator(**options)

    return create
