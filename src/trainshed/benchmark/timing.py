"""Times the Keras training step, with the same code that training runs."""

import itertools
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from trainshed.benchmark.points import Timing
from trainshed.cache.dependencies import import_audited
from trainshed.engines.batches import in_batches, split_batch
from trainshed.engines.keras.loop import TrainingSetup, explaining_memory
from trainshed.engines.keras.objective import LoadedBatch, Objective
from trainshed.engines.keras.step import learning_batch_norms
from trainshed.engines.settings import TrainSettings
from trainshed.events import Progress, emit
from trainshed.records import Dataset, Devices
from trainshed.settings import ModelSettings
from trainshed.workers.hardware import describe_processor

UPDATE_REPEATS = 7


def time_steps(
    make_objective: str,
    dataset: Dataset,
    model: ModelSettings,
    seed: int,
    devices: Devices,
    train: TrainSettings,
    steps: int,
    warmup_steps: int,
    repeats: int,
    held_out: int,
) -> Timing:
    """Train for a few steps, and return this worker's timings. Every worker of a job calls this."""
    objective: Objective = import_audited(make_objective)(dataset, model, train, seed)
    total = 1 + warmup_steps + steps
    with explaining_memory(devices, train):
        setup = TrainingSetup(objective, devices, train, seed, total)
        order = np.random.default_rng(seed).permutation(dataset.sizes["train"])
        # The batches are endless and full, so the last timed step prefetches one as every other does.
        batches = (
            order.take(range(start, start + train.batch_size), mode="wrap")
            for start in itertools.count(0, train.batch_size)
        )
        watch = _Stopwatch(setup, setup.feed(batches, lambda rows: objective.train_batch(rows, 0)), total)
        tracing, warmup = watch.run(1), watch.run(warmup_steps)
        watch.waited = 0
        counts = [len(part) for part in np.array_split(range(steps), repeats)]
        laps = [watch.run(count) for count in counts]
        peak_memory = _peak_memory(setup, devices)
        scores, baseline = _score(setup, objective, held_out, train.batch_size)
        micro_batches = split_batch(np.arange(train.batch_size), devices.replicas, train.micro_batch_size)
        update = _time_update(setup, len(micro_batches))
    gpu = devices.gpus and devices.machines[0].gpus[devices.gpus[0]].name
    return Timing(
        strategy=devices.strategy,
        devices=devices.replicas,
        kind=devices.kind,
        simulated=devices.simulated,
        hardware=gpu or describe_processor(),
        batch_size=train.batch_size,
        steps=steps,
        train_examples=dataset.sizes["train"],
        held_out_examples=min(held_out, dataset.sizes["val"]),
        rates=[count * train.batch_size / lap for count, lap in zip(counts, laps, strict=True)],
        tracing_seconds=tracing,
        warmup_seconds=warmup,
        input_wait_share=watch.waited / sum(laps),
        update_share=min(update * steps / sum(laps), 1),
        peak_memory_mb=peak_memory / 2**20,
        scores=scores,
        baseline=baseline,
    )


class _Stopwatch:
    def __init__(self, setup: TrainingSetup, batches: Iterator[LoadedBatch], total: int) -> None:
        self.setup = setup
        self.batches = batches
        self.done, self.total = 0, total
        self.waited = 0.0

    def run(self, steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            asked = time.perf_counter()
            batch = next(self.batches)
            self.waited += time.perf_counter() - asked
            self.setup.steps.train(batch)
        _wait_for_devices(self.setup)
        seconds = time.perf_counter() - started
        self.done += steps
        emit(Progress("timing", self.done, self.total))
        return seconds


def _score(
    setup: TrainingSetup, objective: Objective, max_rows: int, batch_size: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the model's metrics and the baseline's, on a sample of the validation rows."""
    # People choose a batch size by these figures, so they must not come from the test data.
    rows = np.sort(np.random.default_rng(0).permutation(objective.sizes["val"])[:max_rows])
    scores: dict[str, float] = {}
    for batch in setup.feed(in_batches(rows, batch_size), objective.val_batch):
        for name, value in setup.steps.validate(batch).items():
            scores[name] = scores.get(name, 0) + value / len(rows)
    finite = {name: value for name, value in scores.items() if np.isfinite(value)}
    return finite, objective.baseline(rows) if len(rows) else {}


def _time_update(setup: TrainingSetup, micro_batches: int) -> float:
    """Return the seconds of a step that go on the optimizer and on what the devices exchange."""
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

    seconds = _time_on_replicas(setup, update)
    if norms:
        seconds += micro_batches * _time_on_replicas(setup, sync_batch_norms)
    return seconds


def _time_on_replicas(setup: TrainingSetup, work: Callable[[tf.Tensor], object]) -> float:
    graph = tf.function(lambda factor: setup.strategy.run(work, args=(factor,)), autograph=False)
    # It is an argument, because TensorFlow would fold a constant's exchange away.
    factor = tf.constant(1e-3)
    laps = []
    for _ in range(1 + UPDATE_REPEATS):
        started = time.perf_counter()
        graph(factor)
        _wait_for_devices(setup)
        laps.append(time.perf_counter() - started)
    return statistics.median(laps[1:])


def _wait_for_devices(setup: TrainingSetup) -> None:
    """Wait for a GPU that is still applying the last update, by reading a variable."""
    setup.optimizer.iterations.numpy()


def _peak_memory(setup: TrainingSetup, devices: Devices) -> int:
    if devices.kind == "GPU":
        local = range(len(setup.strategy.extended.worker_devices))
        return int(max(tf.config.experimental.get_memory_info(f"GPU:{index}")["peak"] for index in local))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
