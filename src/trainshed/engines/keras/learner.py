"""A new model with its optimizer, set up on a job's devices. Training and timing both start here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from trainshed.engines.keras.devices import activate
from trainshed.engines.keras.feeding import Feeder
from trainshed.engines.keras.objective import Objective
from trainshed.engines.keras.optimizers import build_optimizer
from trainshed.engines.keras.steps import Steps, learning_batch_norms
from trainshed.engines.settings import TrainSettings
from trainshed.errors import InputError, RunError
from trainshed.events import Caution, emit
from trainshed.records import Devices

FEW_ROWS = 8


class Learner:
    def __init__(
        self, objective: Objective, devices: Devices, settings: TrainSettings, seed: int, total_steps: int
    ) -> None:
        self.strategy = activate(devices)
        reset_framework(seed, devices.precision)
        with self.strategy.scope(), tf.variable_creator_scope(_creator(devices)):
            self.model = objective.build()
            if not self.model.trainable_variables:
                raise InputError("The model has no trainable weights.")
            self.optimizer = build_optimizer(settings, self.model, total_steps, devices.precision)
        if learning_batch_norms(self.model):
            _caution_about_passes(settings, devices.replicas)
        self.steps = Steps(self.strategy, objective, self.model, self.optimizer)
        self.feed = Feeder(self.strategy, settings.micro_batch_size).feed


def reset_framework(seed: int, precision: str) -> None:
    """A warm worker must behave like a new one."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    keras.mixed_precision.set_global_policy(precision)


@contextmanager
def explaining_memory(devices: Devices, settings: TrainSettings) -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        rows = min(settings.batch_size // devices.replicas, settings.micro_batch_size or settings.batch_size)
        more = ", or raise strategy.simulated_memory_mb" if devices.simulated and devices.gpus else ""
        raise RunError(
            f"A device ran out of memory on {rows:,} examples at once. "
            f"Set train.micro_batch_size={max(rows // 2, 1)} to make the same update in more passes{more}."
        ) from error


def _caution_about_passes(settings: TrainSettings, replicas: int) -> None:
    rows = (settings.micro_batch_size or settings.batch_size) * replicas
    if rows < settings.batch_size:
        effect = (
            "may keep the model from learning at all" if rows < FEW_ROWS else "changes the update a little"
        )
        emit(
            Caution(
                f"With train.micro_batch_size={settings.micro_batch_size}, batch normalisation sees at most "
                f"{rows:,} of a batch's {settings.batch_size:,} examples at once, which {effect}."
            )
        )


def _creator(devices: Devices) -> Callable[..., tf.Variable]:
    def create(next_creator: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        # Towers share one copy, and TensorFlow refuses their writes to it, such as dropout's to its seed.
        if devices.strategy == "central_storage" and options["aggregation"] == tf.VariableAggregation.NONE:
            options["aggregation"] = tf.VariableAggregation.ONLY_FIRST_REPLICA
        return next_creator(**options)

    return create
