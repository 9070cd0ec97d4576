"""The PyTorch training step, `Learner.train`: the same update on any number of replicas and stages."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

from trainshed.engines.batches import Rows
from trainshed.engines.settings import FinetuneSettings
from trainshed.engines.torch.devices import Rank, activate
from trainshed.engines.torch.objective import Batch, Objective, micro_batches_of
from trainshed.engines.torch.optimizer import Optimizer, learning_rate
from trainshed.engines.torch.stage import Stage
from trainshed.errors import RunError
from trainshed.records import Devices, Split
from trainshed.workers.network import this_worker

HALF_DTYPES = {"mixed_bfloat16": torch.bfloat16, "mixed_float16": torch.float16}
INITIAL_LOSS_SCALE = 2.0**15  # Small gradients underflow in float16.
LOSS_SCALE_GROWTH_STEPS = 500
OUT_OF_MEMORY_TEXTS = ("can't allocate memory", "MPS backend out of memory")  # Only CUDA has a class for it.


class Learner:
    """This process's part of the model and of the optimizer, and the steps that run on them."""

    def __init__(
        self, objective: Objective, devices: Devices, settings: FinetuneSettings, seed: int, total_steps: int
    ) -> None:
        self.objective, self.settings, self.seed, self.total_steps = objective, settings, seed, total_steps
        self.rank = rank = activate(devices)
        self.micro_batch_rows = settings.micro_batch_rows(rank.replicas, rank.stages)
        self.stage = Stage(self.build_full_model(), devices.stages, rank, settings)
        self.optimizer = Optimizer(self.stage.weights, settings, rank, devices.shard_optimizer)
        parts = self.stage, objective, rank, devices.precision
        self.runner = (
            PipelineRunner(*parts, self.micro_batch_rows) if devices.stages else MicroBatchRunner(*parts)
        )
        self.scales_loss = devices.precision == "mixed_float16"
        self.loss_scale = INITIAL_LOSS_SCALE if self.scales_loss else 1.0

    def train(self, rows: Rows, step: int) -> float:
        """Make one optimizer update from a global batch. Returns the loss, summed over its rows."""
        if self.scales_loss and (step + 1) % LOSS_SCALE_GROWTH_STEPS == 0:
            self.loss_scale *= 2
        loss, norm = self._compute_gradients(rows, step)
        # After an overflow the batch is repeated. torch's GradScaler would skip it, and lose its examples.
        while math.isfinite(loss) and not math.isfinite(norm) and self.loss_scale > 1:
            self.loss_scale /= 2
            loss, norm = self._compute_gradients(rows, step)
        if not math.isfinite(norm):
            return math.nan
        # One division undoes the loss scale and clips the gradient's norm.
        divisor = max(self.loss_scale, norm / (self.settings.max_grad_norm or math.inf))
        if divisor != 1:
            for gradient in self._local_gradients():
                gradient.div_(divisor)
        self.optimizer.step(learning_rate(self.settings, step, self.total_steps))
        return loss

    def validate(self, rows: Rows, split: Split = "val") -> float:
        """Return the loss of a global batch, summed over its rows, without training."""
        return self.rank.sum_over_job(self._run(split, rows, None))[0]

    def build_full_model(self) -> Any:
        torch.manual_seed(self.seed)  # A new head starts alike in every process.
        return self.objective.build()

    def _compute_gradients(self, rows: Rows, step: int) -> list[float]:
        """Leave the global batch's gradient on the weights. Returns the loss and the gradient's norm."""
        # Dropout follows from the step, so a checkpoint needs no random state.
        torch.manual_seed(
            int(np.random.SeedSequence([self.seed, step, this_worker.rank]).generate_state(1)[0])
        )
        self.stage.module.zero_grad()
        loss = self._run("train", rows, self.loss_scale / len(rows))
        gradients = self._local_gradients()
        if self.rank.replicas > 1:
            # Not DistributedDataParallel, which wants the same number of micro-batches on every replica.
            sums = [
                dist.all_reduce(each, group=self.rank.across_replicas, async_op=True) for each in gradients
            ]
            for pending in sums:
                pending.wait()
        local_norm = torch.nn.utils.get_total_norm(gradients).item() if self.rank.replica == 0 else 0
        loss, squares = self.rank.sum_over_job(loss, local_norm**2)
        return [loss, math.sqrt(squares)]

    def _run(self, split: Split, rows: Rows, loss_weight: float | None) -> float:
        micro_batches = micro_batches_of(rows, self.rank.replica, self.rank.replicas, self.micro_batch_rows)
        with self._explaining_memory():
            return self.runner.run([self.objective.batch(split, each) for each in micro_batches], loss_weight)

    def _local_gradients(self) -> list[torch.Tensor]:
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
            says_so = any(text in str(cause) for text in OUT_OF_MEMORY_TEXTS)
            if not isinstance(cause, torch.OutOfMemoryError) and not says_so:
                raise
            raise RunError(
                f"A device ran out of memory on {self.micro_batch_rows:,} windows at once. Set "
                f"train.micro_batch_size={max(self.micro_batch_rows // 2, 1)} or train.recompute=true, "
                "or split the model with parallel.layers_per_stage. Each makes the same update."
            ) from error


class MicroBatchRunner:
    """Runs micro-batches forward and backward, for a replica that is one process."""

    def __init__(self, stage: Stage, objective: Objective, rank: Rank, precision: str) -> None:
        self.stage, self.objective, self.rank = stage, objective, rank
        self.half_dtype = HALF_DTYPES.get(precision)
        self.busy_seconds = 0.0  # Counted in a pipeline only.

    def run(self, batches: list[Batch], loss_weight: float | None) -> float:
        """Return the summed loss, on the last stage. With a `loss_weight`, also accumulate its gradient."""
        self.stage.module.train(loss_weight is not None)
        self._loss_weight, self._loss = loss_weight or 0, torch.zeros((), device=self.rank.device)
        with torch.set_grad_enabled(loss_weight is not None):
            if batches:
                self._run([batch.to(self.rank.device) for batch in batches])
        return self._loss.item()

    def _run(self, batches: list[Batch]) -> None:
        for batch in batches:
            loss = self._forward(batch, None)
            if loss.requires_grad:
                torch.autograd.backward(loss)

    def _forward(self, batch: Batch, hidden: torch.Tensor | None) -> torch.Tensor:
        with torch.autocast(self.rank.device.type, self.half_dtype, enabled=bool(self.half_dtype)):
            output: torch.Tensor = self.stage(batch.inputs, hidden)
        if not self.stage.is_last:
            return output
        loss = self.objective.loss(output, batch)
        self._loss += loss.detach()
        return loss * self._loss_weight


class PipelineRunner(MicroBatchRunner):
    """Runs micro-batches through a replica of several pipeline stages.

    torch's pipelines send tensors of one shape. So hidden states travel padded to the largest size, and each
    stage computes on the part that is filled.
    """

    def __init__(
        self, stage: Stage, objective: Objective, rank: Rank, precision: str, micro_batch_rows: int
    ) -> None:
        super().__init__(stage, objective, rank, precision)
        longest = max(int(lengths.max(initial=0)) for lengths in objective.lengths.values())
        self._padded_size = micro_batch_rows * longest * stage.width
        self._schedules: dict[tuple[int, bool], Any] = {}

    def _run(self, batches: list[Batch]) -> None:
        self._batches, kind = batches, (len(batches), torch.is_grad_enabled())
        if kind not in self._schedules:
            # Only one is kept, since each has buffers for every micro-batch.
            self._schedules = {kind: self._schedule(*kind)}
        numbers = torch.arange(len(batches))  # Every stage has the batches, so only their numbers are split.
        first = () if self.rank.stage else (numbers,)
        self._schedules[kind].step(*first, number=numbers, target=numbers, return_outputs=False)

    def forward_stage(self, received: torch.Tensor, number: torch.Tensor) -> torch.Tensor:
        """Run micro-batch `number` through this stage. Returns padded hidden states, or the weighted loss."""
        batch = self._batches[int(number)]
        shape = torch.Size([*batch.inputs["input_ids"].shape, self.stage.width])
        output = self._forward(batch, received[: shape.numel()].view(shape) if self.rank.stage else None)
        if self.stage.is_last:
            return output
        return nn.functional.pad(output.float().flatten(), (0, self._padded_size - shape.numel()))

    @contextmanager
    def timing_work(self) -> Iterator[None]:
        self._wait_for_device()
        started = time.monotonic()
        yield
        self._wait_for_device()
        self.busy_seconds += time.monotonic() - started

    def _wait_for_device(self) -> None:
        if self.rank.device.type == "cuda":
            torch.cuda.current_stream().synchronize()

    def _schedule(self, count: int, training: bool) -> Any:
        rank = self.rank
        padded = torch.empty(self._padded_size, requires_grad=training)
        stage = _TimedStage(
            _AsModule(self),
            rank.stage,
            rank.stages,
            rank.device,
            input_args=padded if rank.stage else torch.zeros(1, dtype=torch.int64),
            output_args=torch.empty((), requires_grad=training) if self.stage.is_last else padded,
            group=rank.along_pipeline,
        )
        # 1F1B holds the fewest activations, but needs a micro-batch for each stage.
        schedule = Schedule1F1B if training and count >= rank.stages else ScheduleGPipe
        return schedule(stage, count, (lambda loss, _: loss) if training else None, scale_grads=False)


class _AsModule(nn.Module):
    def __init__(self, runner: PipelineRunner) -> None:
        super().__init__()
        self.runner = runner

    def forward(self, received: torch.Tensor, number: torch.Tensor) -> torch.Tensor:
        return self.runner.forward_stage(received, number)


class _TimedStage(PipelineStage):
    submod: _AsModule

    def forward_one_chunk(self, *arguments: Any, **options: Any) -> Any:
        with self.submod.runner.timing_work():
            return super().forward_one_chunk(*arguments, **options)

    def backward_one_chunk(self, *arguments: Any, **options: Any) -> Any:
        with self.submod.runner.timing_work():
            return super().backward_one_chunk(*arguments, **options)
