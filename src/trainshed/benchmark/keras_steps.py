"""The Keras training step, as a benchmark drives it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from trainshed.benchmark.timing import median_seconds
from trainshed.engines.batches import Rows, split_batch
from trainshed.engines.keras.loop import TrainingSetup, explaining_failures
from trainshed.engines.keras.objective import Objective
from trainshed.engines.keras.step import learning_batch_norms
from trainshed.engines.run import Run


@contextmanager
def open_steps(objective: Objective, run: Run, batches: Iterator[Rows], total: int) -> Iterator["KerasSteps"]:
    with explaining_failures(run.devices, run.settings):
        yield KerasSteps(objective, run, batches, total)


class KerasSteps:
    def __init__(self, objective: Objective, run: Run, batches: Iterator[Rows], total: int) -> None:
        self.objective, self.run, self.waited = objective, run, 0.0
        self.setup = TrainingSetup(objective, run.devices, run.settings, run.seed, total)
        self.batches = self.setup.feed(batches, lambda rows: objective.train_batch(rows, 0))

    def train(self) -> None:
        asked = time.perf_counter()
        batch = next(self.batches)
        self.waited += time.perf_counter() - asked
        self.setup.steps.train(batch)

    def validate(self, batches: list[Rows]) -> Iterator[dict[str, float]]:
        return (
            self.setup.steps.validate(each)() for each in self.setup.feed(batches, self.objective.val_batch)
        )

    def wait(self) -> None:
        self.setup.optimizer.iterations.numpy()

    def peak_gpu_memory(self) -> int:
        local = range(len(self.setup.strategy.extended.worker_devices))
        return int(max(tf.config.experimental.get_memory_info(f"GPU:{index}")["peak"] for index in local))

    def time_update(self) -> float:
        setup, settings = self.setup, self.run.settings
        variables = setup.model.trainable_variables
        norms = [layer for layer in learning_batch_norms(setup.model) if layer.synchronized and layer.built]

        def update(factor: tf.Tensor) -> None:
            setup.optimizer.apply([variable * factor for variable in variables], variables)

        def sync_batch_norms(factor: tf.Tensor) -> tf.Tensor:
            """Run each batch norm in turn, forward and backward, on next to no data."""
            with tf.GradientTape() as tape:
                tape.watch(factor)
                value = factor
                for layer in norms:
                    shape = [1] * layer.input_spec.ndim
                    shape[layer.axis] = layer.moving_mean.shape[0]
                    value = tf.reduce_sum(tf.cast(layer(tf.fill(shape, value), training=True), tf.float32))
            return tape.gradient(value, factor)

        seconds = self._time_on_replicas(update)
        if norms:
            parts = split_batch(
                np.arange(settings.batch_size), self.run.devices.replicas, settings.micro_batch_size
            )
            seconds += len(parts) * self._time_on_replicas(sync_batch_norms)
        return seconds

    def _time_on_replicas(self, work: Callable[[tf.Tensor], object]) -> float:
        graph = tf.function(lambda factor: self.setup.strategy.run(work, args=(factor,)), autograph=False)
        # It is an argument, because TensorFlow would fold a constant's exchange away.
        factor = tf.constant(1e-3)

        def run_and_wait() -> None:
            graph(factor)
            self.wait()

        return median_seconds(run_and_wait)
