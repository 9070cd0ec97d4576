"""The PyTorch training step, `Learner.train`: the same update on any number of replicas and stages."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

from trainshed.engines.batches import Rows, split_batch
from trainshed.engines.settings import TrainSettings
from trainshed.engines.torch.batch_norm import SyncedBatchNorm, learns_batch_statistics
from trainshed.engines.torch.devices import Rank, activate
from trainshed.engines.torch.dropout import fast_dropout
from trainshed.engines.torch.gradients import GradientBuckets
from trainshed.engines.torch.objective import Batch, Objective, micro_batches_of
from trainshed.engines.torch.optimizer import Optimizer, learning_rate
from trainshed.engines.torch.stage import Stage
from trainshed.engines.warm_start import Weights, matching_weights
from trainshed.errors import RunError
from trainshed.records import Devices, Split
from trainshed.workers.network import this_worker

HALF_DTYPES = {"mixed_bfloat16": torch.bfloat16, "mixed_float16": torch.float16}
INITIAL_LOSS_SCALE = 2.0**15  # Small gradients underflow in float16.
LOSS_SCALE_GROWTH_STEPS = 500
FOR_TRANSFORMERS = (
    " or train.recompute=true, or split the model with parallel.layers_per_stage. Each makes the same update."
)
OUT_OF_MEMORY_TEXTS = ("can't allocate memory", "MPS backend out of memory")  # Only CUDA has a class for it.

Sums = dict[str, float]  # Each metric's sum over the rows of a global batch.


class Learner:
    """This process's part of the model and of the optimizer, and the steps that run on them."""

    def __init__(
        self,
        objective: Objective,
        devices: Devices,
        settings: TrainSettings,
        seed: int,
        total_steps: int,
        initial: Weights | None = None,
    ) -> None:
        self.objective, self.settings, self.seed, self.total_steps = objective, settings, seed, total_steps
        self.row_name = "windows" if objective.lengths else "examples"
        self.rank = rank = activate(devices)
        self.micro_batch_rows = settings.micro_batch_rows(rank.replicas, rank.stages)
        model = self.build_full_model()
        if initial:
            shapes = {name: each.shape for name, each in model.state_dict().items()}
            model.load_state_dict(matching_weights(shapes, initial), strict=False)
        self.stage = Stage(model, devices.stages, rank, settings)
        self.optimizer = Optimizer(self.stage, settings, rank, devices.shard_optimizer)
        self.has_batch_norm = learns_batch_statistics(self.stage.module)
        self.loading_seconds = 0.0
        parts = self.stage, objective, rank, devices.precision
        self.runner = (
            PipelineRunner(*parts, self.micro_batch_rows) if devices.stages else MicroBatchRunner(*parts)
        )
        self.buckets: GradientBuckets | None = None
        if rank.replicas > 1:
            self.buckets = GradientBuckets(self.stage.weights.values(), rank.across_replicas)
            # Batch normalisation exchanges values in the backward pass, and the two must not interleave.
            if not self.has_batch_norm:
                self.runner.before_last_backward = self.buckets.overlap_next_pass
        self.has_fast_dropout = rank.device.type == "cpu" and not settings.compile
        self.scales_loss = devices.precision == "mixed_float16"
        self.loss_scale = INITIAL_LOSS_SCALE if self.scales_loss else 1.0

    def train(self, rows: Rows, step: int, epoch: int = 0) -> Sums:
        """Make one optimizer update from a global batch."""
        if self.scales_loss and (step + 1) % LOSS_SCALE_GROWTH_STEPS == 0:
            self.loss_scale *= 2
        sums, norm = self._compute_gradients(rows, step, epoch)
        # After an overflow the batch is repeated. torch's GradScaler would skip it, and lose its examples.
        while math.isfinite(sums["loss"]) and not math.isfinite(norm) and self.loss_scale > 1:
            self.loss_scale /= 2
            sums, norm = self._compute_gradients(rows, step, epoch)
        if not math.isfinite(norm):
            return {"loss": math.nan}
        # One division undoes the loss scale and clips the gradient's norm.
        divisor = max(self.loss_scale, norm / (self.settings.max_grad_norm or math.inf))
        if divisor != 1 and (gradients := self._local_gradients()):
            torch._foreach_div_(gradients, divisor)
        self.optimizer.step(learning_rate(self.settings, step, self.total_steps))
        return sums

    def validate(self, rows: Rows, split: Split = "val") -> Sums:
        """Measure a global batch without training."""
        return dict(zip(self.objective.metrics, self.rank.sum_over_job(*self._run(split, rows)), strict=True))

    def sum_gradients(self) -> list[torch.Tensor]:
        """Add up the replicas' gradients, in place, and return them."""
        if self.buckets:
            self.buckets.sum()
        return self._local_gradients()

    def build_full_model(self) -> Any:
        torch.manual_seed(self.seed)  # A new head starts alike in every process.
        return self.objective.build()

    def _compute_gradients(self, rows: Rows, step: int, epoch: int) -> tuple[Sums, float]:
        """Leave the global batch's gradient on the weights. Returns the metrics and the gradient's norm."""
        # Dropout follows from the step, so a checkpoint needs no random state.
        torch.manual_seed(
            int(np.random.SeedSequence([self.seed, step, this_worker.rank]).generate_state(1)[0])
        )
        (self.buckets.zero if self.buckets else self.stage.module.zero_grad)()
        local = self._run("train", rows, epoch)
        gradients = self.sum_gradients()
        local_norm = torch.nn.utils.get_total_norm(gradients).item() if self.rank.replica == 0 else 0
        *sums, squares = self.rank.sum_over_job(*local, local_norm**2)
        return dict(zip(self.objective.metrics, sums, strict=True)), math.sqrt(squares)

    def _run(self, split: Split, rows: Rows, epoch: int | None = None) -> list[float]:
        """Return this process's part of each metric's sum. With an `epoch`, accumulate the gradient too."""
        rank, is_training = self.rank, epoch is not None
        shards = [
            (each, 1) for each in micro_batches_of(rows, rank.replica, rank.replicas, self.micro_batch_rows)
        ]
        if is_synced := is_training and self.has_batch_norm:
            # Every replica must take part in each micro-batch, and one row alone has no variance.
            parts = split_batch(
                rows.repeat(2) if len(rows) == 1 else rows, rank.replicas, self.micro_batch_rows
            )
            shards = [(part.shards[rank.replica], part.copies * (1 + (len(rows) == 1))) for part in parts]
        started = time.perf_counter()
        batches = [self.objective.batch(split, each, epoch) for each, _ in shards]
        self.loading_seconds += time.perf_counter() - started
        syncing = SyncedBatchNorm(rank.across_replicas) if is_synced and rank.replicas > 1 else nullcontext()
        loss_weight = self.loss_scale / len(rows) if is_training else None
        with self._explaining_memory(), syncing, fast_dropout() if self.has_fast_dropout else nullcontext():
            return self.runner.run(batches, [copies for _, copies in shards], loss_weight)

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
                f"A device ran out of memory on {self.micro_batch_rows:,} {self.row_name} at once. Set "
                f"train.micro_batch_size={max(self.micro_batch_rows // 2, 1)}"
                + (
                    FOR_TRANSFORMERS
                    if self.objective.lengths
                    else " to make the same update in micro-batches."
                )
            ) from error


class MicroBatchRunner:
    """Runs micro-batches forward and backward, for a replica that is one process."""

    def __init__(self, stage: Stage, objective: Objective, rank: Rank, precision: str) -> None:
        self.stage, self.objective, self.rank = stage, objective, rank
        self.half_dtype = HALF_DTYPES.get(precision)
        self.busy_seconds = 0.0  # Counted in a pipeline only.
        self.before_last_backward: Callable[[], None] = lambda: None  # Not called in a pipeline.

    def run(self, batches: list[Batch], copies: list[int], loss_weight: float | None) -> list[float]:
        """Return each metric's sum, on the last stage. With a `loss_weight`, also accumulate the gradient.

        `copies` says how often each micro-batch holds its rows.
        """
        self.stage.module.train(loss_weight is not None)
        self._copies, self._loss_weight = copies, loss_weight or 0
        self._sums = torch.zeros(len(self.objective.metrics), device=self.rank.device)
        self._batches = [batch.to(self.rank.device) for batch in batches]
        with torch.set_grad_enabled(loss_weight is not None):
            if batches:
                self._run()
        return self._sums.tolist()

    def _run(self) -> None:
        for number in range(len(self._batches)):
            loss = self._forward(number, None)
            if loss.requires_grad:
                if number == len(self._batches) - 1:
                    self.before_last_backward()
                torch.autograd.backward(loss)

    def _forward(self, number: int, hidden: torch.Tensor | None) -> torch.Tensor:
        batch = self._batches[number]
        with torch.autocast(self.rank.device.type, self.half_dtype, enabled=bool(self.half_dtype)):
            output: torch.Tensor = self.stage(batch.inputs, hidden)
        if not self.stage.is_last:
            return output
        measured = self.objective.measure(output, batch)
        sums = {name: values.sum() / self._copies[number] for name, values in measured.items()}
        self._sums += torch.stack([sums[name].detach() for name in self.objective.metrics])
        return sums.get("objective", sums["loss"]) * self._loss_weight


class PipelineRunner(MicroBatchRunner):
    """Runs micro-batches through a replica of several pipeline stages.

    torch's pipelines send tensors of one shape. So hidden states travel padded to the largest size, and each
    stage computes on the part that is filled.
    """

    def __init__(
        self, stage: Stage, objective: Objective, rank: Rank, precision: str, micro_batch_rows: int
    ) -> None:
        super().__init__(stage, objective, rank, precision)
        assert objective.lengths
        longest = max(int(lengths.max(initial=0)) for lengths in objective.lengths.values())
        self._padded_size = micro_batch_rows * longest * stage.width
        self._schedules: dict[tuple[int, bool], Any] = {}

    def _run(self) -> None:
        batches = self._batches
        kind = len(batches), torch.is_grad_enabled()
        if kind not in self._schedules:
            # Only one is kept, since each has buffers for every micro-batch.
            self._schedules = {kind: self._schedule(*kind)}
        numbers = torch.arange(len(batches))  # Every stage has the batches, so only their numbers are split.
        first = () if self.rank.stage else (numbers,)
        self._schedules[kind].step(*first, number=numbers, target=numbers, return_outputs=False)

    def forward_stage(self, received: torch.Tensor, number: torch.Tensor) -> torch.Tensor:
        """Run micro-batch `number` through this stage. Returns padded hidden states, or the weighted loss."""
        batch = self._batches[int(number)]
        assert isinstance(batch.inputs, dict)
        shape = torch.Size([*batch.inputs["input_ids"].shape, self.stage.width])
        output = self._forward(
            int(number), received[: shape.numel()].view(shape) if self.rank.stage else None
        )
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
