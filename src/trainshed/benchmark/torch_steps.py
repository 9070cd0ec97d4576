"""The PyTorch training step, as a benchmark drives it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from trainshed.benchmark.timing import median_seconds
from trainshed.engines.batches import Rows
from trainshed.engines.run import Run
from trainshed.engines.torch.objective import Objective
from trainshed.engines.torch.step import Learner


@contextmanager
def open_steps(objective: Objective, run: Run, batches: Iterator[Rows], total: int) -> Iterator["TorchSteps"]:
    yield TorchSteps(Learner(objective, run.devices, run.settings, run.seed, total), batches)


class TorchSteps:
    def __init__(self, learner: Learner, batches: Iterator[Rows]) -> None:
        self.learner, self.batches, self.waited = learner, enumerate(batches), 0.0

    def train(self) -> None:
        (step, rows), self.learner.loading_seconds = next(self.batches), 0
        self.learner.train(rows, step)
        self.waited += self.learner.loading_seconds

    def validate(self, batches: list[Rows]) -> Iterator[dict[str, float]]:
        return map(self.learner.validate, batches)

    def wait(self) -> None:
        if self.learner.rank.device.type != "cpu":
            torch.accelerator.synchronize()

    def peak_gpu_memory(self) -> int:
        if self.learner.rank.device.type == "mps":
            return torch.mps.driver_allocated_memory()
        return torch.cuda.max_memory_allocated()

    def time_update(self) -> float:
        def update() -> None:
            self.learner.sum_gradients()
            self.learner.optimizer.step(0)
            self.wait()

        return median_seconds(update)
