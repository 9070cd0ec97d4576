"""The PyTorch training loop: epochs, validation, early stopping and checkpoints. One update is in step.py."""

import json
import math
import operator
import time
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from trainshed.engines.batches import (
    announce_resuming,
    check_finite,
    remaining_epochs,
    warn_about_micro_batches,
)
from trainshed.engines.checkpoints import (
    TORCH_HEADER,
    TrainingState,
    checkpoint_file,
    latest_intact_step,
    new_checkpoint,
)
from trainshed.engines.settings import TrainSettings
from trainshed.engines.torch.devices import Rank
from trainshed.engines.torch.objective import Objective, by_length, training_batches
from trainshed.engines.torch.optimizer import learning_rate
from trainshed.engines.torch.progress import TimeEstimate, describe_micro_batches, measure_idle_time
from trainshed.engines.torch.step import Learner, Sums
from trainshed.engines.warm_start import Weights
from trainshed.events import Metrics, Note, Progress, emit
from trainshed.records import Devices
from trainshed.workers.network import this_worker

FORMAT = 1
LOSS_CURVE_POINTS = 20
MIN_STEPS_PER_POINT = 10

NamedTensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Trained:
    """A trained model and its learning curves."""

    model: Any  # Whole, in float32, on the CPU and in evaluation mode.
    curves: dict[str, list[float]]
    kept_epoch: int
    resumed_from_step: int


def train_model(
    objective: Objective,
    devices: Devices,
    settings: TrainSettings,
    seed: int,
    checkpoints: Path,
    initial: Weights | None = None,
) -> Trained | None:
    """Train a model, resuming from the newest checkpoint if there is one.

    Every worker of a job calls this. Only the chief writes checkpoints and gets the model; the rest get None.
    """
    loop = _TrainingLoop(objective, devices, settings, seed, checkpoints, initial)
    resumed_from_step = loop.resume()
    loop.run()
    learner, state = loop.learner, loop.state
    model: Any = None
    if this_worker.is_chief:
        is_altered = devices.stages or settings.compile or settings.recompute
        model = (learner.build_full_model() if is_altered else learner.stage.module).cpu().eval()
    for name, value in _gather_on_chief(loop.best_weights or learner.stage.tensors, learner.rank):
        operator.attrgetter(name)(model).data = value
    if model is None:
        return None
    kept_epoch = state.best_epoch if loop.best_weights else state.epoch
    emit(Metrics({"kept_epoch": kept_epoch}))
    return Trained(model, state.curves, kept_epoch, resumed_from_step)


class _TrainingLoop:
    def __init__(
        self,
        objective: Objective,
        devices: Devices,
        settings: TrainSettings,
        seed: int,
        checkpoints: Path,
        initial: Weights | None,
    ) -> None:
        self.sizes, self.is_grouped = objective.sizes, objective.lengths is not None
        self.lengths = objective.lengths or {
            split: np.ones(size, np.int64) for split, size in self.sizes.items()
        }
        self.settings = settings
        self.seed = seed
        self.checkpoints = checkpoints
        self.steps_per_epoch = math.ceil(len(self.lengths["train"]) / settings.batch_size)
        self.total_steps = self.steps_per_epoch * settings.epochs
        self.learner = Learner(objective, devices, settings, seed, self.total_steps, initial)
        self.state = TrainingState()
        self.best_weights: NamedTensors = {}
        self.saved_at = time.monotonic()

    def resume(self) -> int:
        """Restore this process's part of the newest checkpoint, and return its step, or 0."""
        learner, weights = self.learner, self.learner.stage.tensors

        def is_local(key: str) -> bool:
            kind, name, *_ = key.split("/")
            return name in (learner.optimizer.held if kind == "optimizer" else weights)

        if checkpoint := _read_checkpoint(self.checkpoints, is_local, learner.rank):
            header, tensors = checkpoint
            self.state, learner.loss_scale = TrainingState(**header["position"]), header["loss_scale"]
            for key, value in tensors.items():
                kind, _, name = key.partition("/")
                if kind == "optimizer":
                    learner.optimizer.restore(name, value)
                elif kind == "best":
                    self.best_weights[name] = value
                else:
                    weights[name].data.copy_(value)
            announce_resuming(self.state, self.total_steps)
        return self.state.step

    def run(self) -> None:
        if not self.total_steps:
            return
        emit(Note(describe_micro_batches(self.learner)))
        if self.learner.has_batch_norm:
            warn_about_micro_batches(self.settings, self.learner.rank.replicas)
        steps_left = self.total_steps - self.state.step
        tokens_left = int(self.lengths["train"].sum()) * steps_left // self.steps_per_epoch
        estimate = TimeEstimate(tokens_left, steps_left)
        for epoch in remaining_epochs(self.state, self.settings):
            self._finish_epoch(self._train_epoch(epoch, estimate))

    def _train_epoch(self, epoch: int, estimate: TimeEstimate) -> dict[str, float]:
        """Train on what is left of the epoch. Returns the metrics of the pipeline's idle time."""
        state, learner, lengths = self.state, self.learner, self.lengths["train"]
        batches = training_batches(
            len(lengths), lengths if self.is_grouped else None, self.settings.batch_size, self.seed, epoch
        )
        seconds_before, learner.runner.busy_seconds = state.seconds, 0
        for rows in batches[state.step - epoch * self.steps_per_epoch :]:
            started = time.monotonic()
            sums = learner.train(rows, state.step, epoch)
            check_finite(sums["loss"], state.step, self.settings)
            state.step += 1
            state.seconds += time.monotonic() - started
            self._add_metrics(sums, len(rows))
            estimate.after_step(int(lengths[rows].sum()))
            # The chief's clock decides, since every process takes part in a checkpoint.
            is_due = (
                this_worker.is_chief and time.monotonic() - self.saved_at >= self.settings.checkpoint_seconds
            )
            if learner.rank.sum_over_job(is_due)[0]:
                self._save_checkpoint()
            emit(Progress("training", state.step, self.total_steps))
        return measure_idle_time(learner, state.seconds - seconds_before)

    def _add_metrics(self, added: Sums, rows: int) -> None:
        state, sums = self.state, self.state.sums
        for name, value in {**added, "recent_loss": added["loss"], "recent_rows": rows}.items():
            sums[name] = sums.get(name, 0) + value
        if (
            self.is_grouped
            and state.step % max(self.total_steps // LOSS_CURVE_POINTS, MIN_STEPS_PER_POINT) == 0
        ):
            recent = sums.pop("recent_loss") / sums.pop("recent_rows")
            state.step_losses.append([state.step, recent])
            emit(Metrics({"step_loss": recent}, state.step, "step"))

    def _finish_epoch(self, idle_metrics: dict[str, float]) -> None:
        """Validate, record the epoch's metrics, keep the weights if they are the best, and checkpoint."""
        state, train, val = self.state, self.lengths["train"], self.lengths["val"]
        batches = by_length(np.arange(len(val)), val, self.settings.batch_size)
        measured, names = [self.learner.validate(rows) for rows in batches], self.learner.objective.metrics
        # With no validation rows, nothing else would show that the last update broke the model.
        first_batch = np.arange(len(train))[: self.settings.batch_size]
        for sums in measured or [self.learner.validate(first_batch, "train")]:
            check_finite(sums["loss"], state.step, self.settings)
        metrics = {
            **{f"train_{name}": state.sums[name] / len(train) for name in names},
            **{f"val_{name}": sum(sums[name] for sums in measured) / len(val) for name in names if measured},
            "lr": learning_rate(self.settings, state.step - 1, self.total_steps),
            "epoch_seconds": state.seconds,
            f"{self.learner.row_name}_per_second": len(train) / state.seconds,
            **idle_metrics,
        }
        state.history.append(metrics)
        state.sums, state.seconds = {}, 0
        if self.settings.patience is not None and state.best_epoch == state.epoch:
            weights = self.learner.stage.tensors
            self.best_weights = {name: each.detach().to("cpu", copy=True) for name, each in weights.items()}
        self._save_checkpoint()
        emit(Metrics(metrics, state.epoch))

    def _save_checkpoint(self) -> None:
        learner = self.learner
        kinds: dict[str, Any] = {
            "weights": learner.stage.tensors,
            "optimizer": learner.optimizer.state(),
            "best": self.best_weights,
        }
        local: NamedTensors = {
            f"{kind}/{name}": tensor for kind, named in kinds.items() for name, tensor in named.items()
        }
        header = {"position": asdict(self.state), "loss_scale": learner.loss_scale}
        _write_checkpoint(self.checkpoints, self.state.step, header, local, learner.rank)
        self.saved_at = time.monotonic()


def _gather_on_chief(local: NamedTensors, rank: Rank) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield each of the job's tensors once on the chief, and nothing elsewhere. Every process must iterate.

    They come one at a time, so that the chief never holds the whole job's state.
    """
    listings: list[Any] = [{name: (tensor.shape, tensor.dtype) for name, tensor in local.items()}]
    if not rank.is_alone:
        ours, listings = listings[0], [None] * dist.get_world_size()
        dist.all_gather_object(listings, ours)
    holders = {name: holder for holder, listed in reversed(list(enumerate(listings))) for name in listed}
    for name, holder in holders.items():
        if this_worker.is_chief and holder == 0:
            yield name, local[name].detach().cpu()
        elif this_worker.is_chief:
            shape, dtype = listings[holder][name]
            dist.recv(received := torch.empty(shape, dtype=dtype), holder)
            yield name, received
        elif holder == this_worker.rank:
            dist.send(local[name].detach().cpu().contiguous(), 0)


def _write_checkpoint(
    folder: Path, step: int, header: dict[str, Any], local: NamedTensors, rank: Rank
) -> None:
    tensors = _gather_on_chief(local, rank)
    if not this_worker.is_chief:
        list(tensors)  # Iterating sends this process's tensors.
        return
    with new_checkpoint(folder, step) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(TORCH_HEADER, json.dumps({"format": FORMAT, **header}))
        for name, tensor in tensors:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, tensor.numpy(), allow_pickle=False)


def _read_checkpoint(
    folder: Path, wanted: Callable[[str], bool], rank: Rank
) -> tuple[dict[str, Any], NamedTensors] | None:
    """Return the header and wanted tensors of the newest intact checkpoint, which the chief picks."""
    step = latest_intact_step(folder) if this_worker.is_chief else 0
    if not (step := int(rank.sum_over_job(step)[0])):
        return None
    with np.load(checkpoint_file(folder, step)) as stored:
        local = {
            name: torch.from_numpy(stored[name]) for name in stored if name != TORCH_HEADER and wanted(name)
        }
        return json.loads(stored[TORCH_HEADER]), local
