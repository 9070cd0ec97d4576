"""Times the training step, with the same code that training runs."""

import importlib
import itertools
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from trainshed.benchmark.points import STEPS_MODULES, Timing
from trainshed.engines.batches import Rows, in_batches
from trainshed.engines.run import Run
from trainshed.engines.settings import TrainSettings
from trainshed.events import Progress, emit
from trainshed.problems.problem import Problem
from trainshed.records import Dataset, Devices
from trainshed.settings import ModelSettings
from trainshed.workers.hardware import describe_processor

UPDATE_REPEATS = 7


class Steps(Protocol):
    """One framework's training step, as keras_steps.py and torch_steps.py offer it."""

    waited: float  # The seconds so far in which a step waited for its batch.

    def train(self) -> None:
        """Make an update from the next batch."""

    def validate(self, batches: list[Rows]) -> Iterator[dict[str, float]]: ...

    def time_update(self) -> float:
        """Return the seconds of a step that go on the optimizer and on what the devices exchange."""

    def wait(self) -> None:
        """Wait for a GPU that is still at work."""

    def peak_gpu_memory(self) -> int: ...


def time_steps(
    hook: str,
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
    """Train for a few steps, and return this worker's timings. Every worker of a job calls this.

    `hook` names the problem's `objective`, so that another host is sent its code.
    """
    problem = Problem.of(dataset, model)
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(dataset, devices, model, train, seed, Path(scratch), Path(scratch), classes=dataset.classes)
    objective = problem.load("objective")(
        *(problem.load("open_split")(dataset, name) for name in ("train", "val")), run
    )
    total, done = 1 + warmup_steps + steps, 0
    order = np.random.default_rng(seed).permutation(dataset.sizes["train"])
    # The batches are endless and full, so the last timed step prefetches one as every other does.
    batches = (
        order.take(range(start, start + train.batch_size), mode="wrap")
        for start in itertools.count(0, train.batch_size)
    )
    opened: AbstractContextManager[Steps] = importlib.import_module(
        STEPS_MODULES[devices.framework]
    ).open_steps(objective, run, batches, total)
    with opened as stepper:

        def time_lap(count: int) -> float:
            nonlocal done
            started = time.perf_counter()
            for _ in range(count):
                stepper.train()
            stepper.wait()
            seconds = time.perf_counter() - started
            emit(Progress("timing", done := done + count, total))
            return seconds

        tracing, warmup = time_lap(1), time_lap(warmup_steps)
        stepper.waited = 0
        counts = [len(part) for part in np.array_split(range(steps), repeats)]
        laps = list(map(time_lap, counts))
        waited, peak_memory = stepper.waited, stepper.peak_gpu_memory() if devices.gpus else _peak_memory()
        scores, baseline = _score(stepper, objective, held_out, train.batch_size)
        update = stepper.time_update()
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
        input_wait_share=waited / sum(laps),
        update_share=min(update * steps / sum(laps), 1),
        peak_memory_mb=peak_memory / 2**20,
        scores=scores,
        baseline=baseline,
    )


def median_seconds(work: Callable[[], object]) -> float:
    """Time some repeats of `work`, after one that warms it up."""
    laps = []
    for _ in range(1 + UPDATE_REPEATS):
        started = time.perf_counter()
        work()
        laps.append(time.perf_counter() - started)
    return statistics.median(laps[1:])


def _score(
    stepper: Steps, objective: Any, max_rows: int, batch_size: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the model's metrics and the baseline's, on a sample of the validation rows."""
    # People choose a batch size by these figures, so they must not come from the test data.
    rows = np.sort(np.random.default_rng(0).permutation(objective.sizes["val"])[:max_rows])
    scores: dict[str, float] = {}
    for sums in stepper.validate(in_batches(rows, batch_size)):
        for name, value in sums.items():
            scores[name] = scores.get(name, 0) + value / len(rows)
    finite = {name: value for name, value in scores.items() if np.isfinite(value)}
    return finite, objective.baseline(rows) if len(rows) else {}


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
