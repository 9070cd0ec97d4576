"""Takes one replica's micro-batches through its stages, forward and back."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

from trainshed.engines.pytorch.devices import Rank
from trainshed.engines.pytorch.objective import Batch, Objective
from trainshed.engines.pytorch.stage import Stage

HALF_TYPES = {"mixed_bfloat16": torch.bfloat16, "mixed_float16": torch.float16}


class Passes:
    """For a replica that is one process."""

    def __init__(self, stage: Stage, objective: Objective, rank: Rank, precision: str) -> None:
        self.stage, self.objective, self.rank = stage, objective, rank
        self.half_type = HALF_TYPES.get(precision)
        self.busy_seconds = 0.0  # Counted in a pipeline only.

    def run(self, batches: list[Batch], weight: float | None) -> float:
        """Returns the summed loss, on the last stage. Given a weight for it, its gradient is accumulated."""
        self.stage.module.train(weight is not None)
        self._weight, self._loss = weight or 0, torch.zeros((), device=self.rank.device)
        with torch.set_grad_enabled(weight is not None):
            if batches:
                self._run([batch.to(self.rank.device) for batch in batches])
        return self._loss.item()

    def _run(self, batches: list[Batch]) -> None:
        for batch in batches:
            loss = self._forward(batch, None)
            if loss.requires_grad:
                torch.autograd.backward(loss)

    def _forward(self, batch: Batch, hidden: torch.Tensor | None) -> torch.Tensor:
        with torch.autocast(self.rank.device.type, self.half_type, enabled=bool(self.half_type)):
            output: torch.Tensor = self.stage(batch.inputs, hidden)
        if not self.stage.is_last:
            return output
        loss = self.objective.loss(output, batch)
        self._loss += loss.detach()
        return loss * self._weight


class PipelinePasses(Passes):
    """For a replica of several stages.

    torch's pipelines send tensors of one shape. So hidden states travel in an envelope of the largest size,
    and each stage computes on the part that is filled.
    """

    def __init__(
        self, stage: Stage, objective: Objective, rank: Rank, precision: str, rows_at_once: int
    ) -> None:
        super().__init__(stage, objective, rank, precision)
        longest = max(int(lengths.max(initial=0)) for lengths in objective.lengths.values())
        self._envelope = rows_at_once * longest * stage.width
        self._schedules: dict[tuple[int, bool], Any] = {}

    def _run(self, batches: list[Batch]) -> None:
        self._batches, kind = batches, (len(batches), torch.is_grad_enabled())
        if kind not in self._schedules:
            self._schedules = {kind: self._schedule(*kind)}  # One at a time: each has buffers for every pass.
        numbers = torch.arange(len(batches))  # Every stage has the batches, so only their numbers are split.
        first = () if self.rank.stage else (numbers,)
        self._schedules[kind].step(*first, number=numbers, target=numbers, return_outputs=False)

    def through_stage(self, received: torch.Tensor, number: torch.Tensor) -> torch.Tensor:
        batch = self._batches[int(number)]
        shape = torch.Size([*batch.inputs["input_ids"].shape, self.stage.width])
        output = self._forward(batch, received[: shape.numel()].view(shape) if self.rank.stage else None)
        if self.stage.is_last:
            return output
        return nn.functional.pad(output.float().flatten(), (0, self._envelope - shape.numel()))

    @contextmanager
    def working(self) -> Iterator[None]:
        self._wait_for_device()
        started = time.monotonic()
        yield
        self._wait_for_device()
        self.busy_seconds += time.monotonic() - started

    def _wait_for_device(self) -> None:
        if self.rank.device.type == "cuda":
            torch.cuda.current_stream().synchronize()

    def _schedule(self, passes: int, training: bool) -> Any:
        rank = self.rank
        envelope = torch.empty(self._envelope, requires_grad=training)
        stage = _TimedStage(
            _AsModule(self),
            rank.stage,
            rank.stages,
            rank.device,
            input_args=envelope if rank.stage else torch.zeros(1, dtype=torch.int64),
            output_args=torch.empty((), requires_grad=training) if self.stage.is_last else envelope,
            group=rank.along_pipeline,
        )
        # 1F1B holds the fewest activations, but needs a pass for each stage.
        schedule = Schedule1F1B if training and passes >= rank.stages else ScheduleGPipe
        return schedule(stage, passes, (lambda loss, _: loss) if training else None, scale_grads=False)


class _AsModule(nn.Module):
    def __init__(self, passes: PipelinePasses) -> None:
        super().__init__()
        self.passes = passes

    def forward(self, received: torch.Tensor, number: torch.Tensor) -> torch.Tensor:
        return self.passes.through_stage(received, number)


class _TimedStage(PipelineStage):
    submod: _AsModule

    def forward_one_chunk(self, *arguments: Any, **options: Any) -> Any:
        with self.submod.passes.working():
            return super().forward_one_chunk(*arguments, **options)

    def backward_one_chunk(self, *arguments: Any, **options: Any) -> Any:
        with self.submod.passes.working():
            return super().backward_one_chunk(*arguments, **options)
