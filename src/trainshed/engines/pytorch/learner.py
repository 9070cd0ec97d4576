"""One update from one global batch, the same under every plan."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from trainshed.engines.parallel import FinetuneSettings
from trainshed.engines.pytorch.devices import activate
from trainshed.engines.pytorch.objective import Objective
from trainshed.engines.pytorch.optimizer import Optimizer, learning_rate
from trainshed.engines.pytorch.order import passes_of
from trainshed.engines.pytorch.passes import Passes, PipelinePasses
from trainshed.engines.pytorch.stage import Stage
from trainshed.engines.shares import Rows
from trainshed.errors import RunError
from trainshed.records import Devices, Split
from trainshed.workers.place import place

FIRST_LOSS_SCALE = 2.0**15  # Small gradients underflow in float16.
STEPS_BETWEEN_DOUBLINGS = 500
NO_MEMORY = ("can't allocate memory", "MPS backend out of memory")  # Only CUDA has a class for it.


class Learner:
    def __init__(
        self, objective: Objective, devices: Devices, settings: FinetuneSettings, seed: int, total_steps: int
    ) -> None:
        self.objective, self.settings, self.seed, self.total_steps = objective, settings, seed, total_steps
        self.rank = rank = activate(devices)
        self.rows_at_once = settings.rows_at_once(rank.replicas, rank.stages)
        self.stage = Stage(self.whole_model(), devices.stages, rank, settings)
        self.optimizer = Optimizer(self.stage.weights, settings, rank, devices.shard_optimizer)
        parts = self.stage, objective, rank, devices.precision
        self.passes = PipelinePasses(*parts, self.rows_at_once) if devices.stages else Passes(*parts)
        self.scales_loss = devices.precision == "mixed_float16"
        self.loss_scale = FIRST_LOSS_SCALE if self.scales_loss else 1.0

    def whole_model(self) -> Any:
        torch.manual_seed(self.seed)  # A new head starts alike in every process.
        return self.objective.build()

    def train(self, rows: Rows, step: int) -> float:
        """Returns the loss, summed over all the rows."""
        if self.scales_loss and (step + 1) % STEPS_BETWEEN_DOUBLINGS == 0:
            self.loss_scale *= 2
        loss, norm = self._gradients(rows, step)
        # Again, and not skipped as torch's GradScaler would: no example goes unlearnt.
        while math.isfinite(loss) and not math.isfinite(norm) and self.loss_scale > 1:
            self.loss_scale /= 2
            loss, norm = self._gradients(rows, step)
        if not math.isfinite(norm):
            return math.nan
        divisor = max(self.loss_scale, norm / (self.settings.max_grad_norm or math.inf))
        if divisor != 1:
            for gradient in self._own_gradients():
                gradient.div_(divisor)
        self.optimizer.step(learning_rate(self.settings, step, self.total_steps))
        return loss

    def validate(self, rows: Rows, split: Split = "val") -> float:
        return self.rank.sum_over_job(self._run(split, rows, None))[0]

    def _gradients(self, rows: Rows, step: int) -> list[float]:
        """Leaves the global batch's gradient on the weights. Returns the loss and the gradient's norm."""
        # Dropout follows from the step, so a checkpoint needs no random state.
        torch.manual_seed(int(np.random.SeedSequence([self.seed, step, place.rank]).generate_state(1)[0]))
        self.stage.module.zero_grad()
        loss = self._run("train", rows, self.loss_scale / len(rows))
        gradients = self._own_gradients()
        if self.rank.replicas > 1:
            # Not DistributedDataParallel, which wants the same number of passes on every replica.
            sums = [
                dist.all_reduce(each, group=self.rank.across_replicas, async_op=True) for each in gradients
            ]
            for pending in sums:
                pending.wait()
        own_norm = torch.nn.utils.get_total_norm(gradients).item() if self.rank.replica == 0 else 0
        loss, squares = self.rank.sum_over_job(loss, own_norm**2)
        return [loss, math.sqrt(squares)]

    def _run(self, split: Split, rows: Rows, weight: float | None) -> float:
        passes = passes_of(rows, self.rank.replica, self.rank.replicas, self.rows_at_once)
        with self._explaining_memory():
            return self.passes.run([self.objective.batch(split, each) for each in passes], weight)

    def _own_gradients(self) -> list[torch.Tensor]:
        gradients = []
        for weight in self.stage.weights.values():
            if weight.grad is None:  # This replica got no rows, or the model does not use the weight.
                weight.grad = torch.zeros_like(weight)
            gradients.append(weight.grad)
        return gradients

    @contextmanager
    def _explaining_memory(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            cause = error.__cause__ or error  # A pipeline wraps it.
            if not isinstance(cause, torch.OutOfMemoryError) and not any(
                text in str(cause) for text in NO_MEMORY
            ):
                raise
            raise RunError(
                f"A device ran out of memory on {self.rows_at_once:,} windows at once. Set "
                f"train.micro_batch_size={max(self.rows_at_once // 2, 1)} or train.recompute=true, or spread "
                "the model with parallel.layers_per_stage. Each makes the same update."
            ) from error
