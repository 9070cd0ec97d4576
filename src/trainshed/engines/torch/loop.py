"""The PyTorch training loop: epochs, validation, early stopping and checkpoints."""

import json
import math
import time
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from trainshed.engines.batches import announce_resuming, check_finite, remaining_epochs
from trainshed.engines.checkpoints import TrainingState, checkpoint_file, new_checkpoint, newest_whole
from trainshed.engines.settings import FinetuneSettings
from trainshed.engines.torch.devices import Rank
from trainshed.engines.torch.objective import Objective, by_length, training_batches
from trainshed.engines.torch.optimizer import learning_rate
from trainshed.engines.torch.progress import Forecast, describe_micro_batches, measure_idling
from trainshed.engines.torch.step import Learner
from trainshed.events import Metrics, Note, Progress, emit
from trainshed.records import Devices
from trainshed.workers.network import place

FORMAT = 1
HEADER = "header.json"

Named = dict[str, torch.Tensor]

POINTS_ON_THE_CURVE = 20
FEWEST_STEPS_A_POINT = 10


def to_chief(own: Named, rank: Rank) -> Iterator[tuple[str, torch.Tensor]]:
    """Every process runs through this, and the chief gets each name once.

    One at a time, so that it never holds the whole job's state.
    """
    lists: list[Any] = [{name: (tensor.shape, tensor.dtype) for name, tensor in own.items()}]
    if not rank.is_alone:
        ours, lists = lists[0], [None] * dist.get_world_size()
        dist.all_gather_object(lists, ours)
    holders = {name: holder for holder, listed in reversed(list(enumerate(lists))) for name in listed}
    for name, holder in holders.items():
        if place.is_chief and holder == 0:
            yield name, own[name].detach().cpu()
        elif place.is_chief:
            shape, dtype = lists[holder][name]
            dist.recv(received := torch.empty(shape, dtype=dtype), holder)
            yield name, received
        elif holder == place.rank:
            dist.send(own[name].detach().cpu().contiguous(), 0)


def save_checkpoint(folder: Path, step: int, header: dict[str, Any], own: Named, rank: Rank) -> None:
    tensors = to_chief(own, rank)
    if not place.is_chief:
        list(tensors)
        return
    with new_checkpoint(folder, step) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(HEADER, json.dumps({"format": FORMAT, **header}))
        for name, tensor in tensors:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, tensor.numpy(), allow_pickle=False)


def load_checkpoint(
    folder: Path, wanted: Callable[[str], bool], rank: Rank
) -> tuple[dict[str, Any], Named] | None:
    """The newest one that is whole, which the chief settles for all."""
    step = newest_whole(folder) if place.is_chief else 0
    if not (step := int(rank.sum_over_job(step)[0])):
        return None
    with np.load(checkpoint_file(folder, step)) as stored:
        own = {name: torch.from_numpy(stored[name]) for name in stored if name != HEADER and wanted(name)}
        return json.loads(stored[HEADER]), own


@dataclass(frozen=True)
class Trained:
    model: Any  # Whole, in float32 and on the CPU.
    curves: dict[str, list[float]]
    kept_epoch: int
    resumed_from_step: int


def train_model(
    objective: Objective, devices: Devices, settings: FinetuneSettings, seed: int, checkpoints: Path
) -> Trained | None:
    """Every worker of a job calls this. Only the chief writes checkpoints, and gets the model."""
    job = _Job(objective, devices, settings, seed, checkpoints)
    resumed_from_step = job.resume()
    job.run()
    learner, position = job.learner, job.position
    model = (
        (learner.whole_model() if devices.stages else learner.stage.module.cpu()) if place.is_chief else None
    )
    for name, value in to_chief(job.best_weights or dict(learner.stage.weights), learner.rank):
        model.get_parameter(name).data = value  # type: ignore[union-attr]
    if model is None:
        return None
    kept_epoch = position.best_epoch if job.best_weights else position.epoch
    emit(Metrics({"kept_epoch": kept_epoch}))
    return Trained(model, position.curves, kept_epoch, resumed_from_step)


class _Job:
    def __init__(
        self, objective: Objective, devices: Devices, settings: FinetuneSettings, seed: int, checkpoints: Path
    ) -> None:
        self.lengths = objective.lengths
        self.settings = settings
        self.seed = seed
        self.checkpoints = checkpoints
        self.steps_per_epoch = math.ceil(len(self.lengths["train"]) / settings.batch_size)
        self.total_steps = self.steps_per_epoch * settings.epochs
        self.learner = Learner(objective, devices, settings, seed, self.total_steps)
        self.position = TrainingState()
        self.best_weights: Named = {}
        self.saved_at = time.monotonic()

    def resume(self) -> int:
        learner, weights = self.learner, self.learner.stage.weights

        def is_own(key: str) -> bool:
            kind, name, *_ = key.split("/")
            return name in (learner.optimizer.held if kind == "optimizer" else weights)

        if checkpoint := load_checkpoint(self.checkpoints, is_own, learner.rank):
            header, tensors = checkpoint
            self.position, learner.loss_scale = TrainingState(**header["position"]), header["loss_scale"]
            for key, value in tensors.items():
                kind, _, name = key.partition("/")
                if kind == "optimizer":
                    learner.optimizer.restore(name, value)
                elif kind == "best":
                    self.best_weights[name] = value
                else:
                    weights[name].data.copy_(value)
            announce_resuming(self.position, self.total_steps)
        return self.position.step

    def run(self) -> None:
        if not self.total_steps:
            return
        emit(Note(describe_micro_batches(self.learner)))
        steps_left = self.total_steps - self.position.step
        forecast = Forecast(int(self.lengths["train"].sum()) * steps_left // self.steps_per_epoch, steps_left)
        for epoch in remaining_epochs(self.position, self.settings):
            self._finish_epoch(self._train_epoch(epoch, forecast))

    def _train_epoch(self, epoch: int, forecast: Forecast) -> dict[str, float]:
        position, learner, lengths = self.position, self.learner, self.lengths["train"]
        batches = training_batches(lengths, self.settings.batch_size, self.seed, epoch)
        seconds_before, learner.passes.busy_seconds = position.seconds, 0
        for rows in batches[position.step - epoch * self.steps_per_epoch :]:
            started = time.monotonic()
            loss = learner.train(rows, position.step)
            check_finite(loss, position, self.settings)
            position.step += 1
            position.seconds += time.monotonic() - started
            self._add(loss, len(rows))
            forecast.after_step(int(lengths[rows].sum()))
            # All go by the chief's clock, since all take part in a checkpoint.
            is_due = place.is_chief and time.monotonic() - self.saved_at >= self.settings.checkpoint_seconds
            if learner.rank.sum_over_job(is_due)[0]:
                self._save()
            emit(Progress("training", position.step, self.total_steps))
        return measure_idling(learner, position.seconds - seconds_before)

    def _add(self, loss: float, rows: int) -> None:
        position, sums = self.position, self.position.sums
        for name, value in {"loss": loss, "recent_loss": loss, "recent_rows": rows}.items():
            sums[name] = sums.get(name, 0) + value
        if position.step % max(self.total_steps // POINTS_ON_THE_CURVE, FEWEST_STEPS_A_POINT) == 0:
            recent = sums.pop("recent_loss") / sums.pop("recent_rows")
            position.step_losses.append([position.step, recent])
            emit(Metrics({"step_loss": recent}, position.step, "step"))

    def _finish_epoch(self, idling: dict[str, float]) -> None:
        position, train, val = self.position, self.lengths["train"], self.lengths["val"]
        losses = list(
            map(self.learner.validate, by_length(np.arange(len(val)), val, self.settings.batch_size))
        )
        # With no validation rows, nothing else would show that the last update broke the model.
        some = np.arange(len(train))[: self.settings.batch_size]
        check_finite(sum(losses) if losses else self.learner.validate(some, "train"), position, self.settings)
        metrics = {
            "train_loss": position.sums["loss"] / len(train),
            **({"val_loss": sum(losses) / len(val)} if losses else {}),
            "lr": learning_rate(self.settings, position.step - 1, self.total_steps),
            "epoch_seconds": position.seconds,
            "windows_per_second": len(train) / position.seconds,
            **idling,
        }
        position.history.append(metrics)
        position.sums, position.seconds = {}, 0
        if self.settings.patience is not None and position.best_epoch == position.epoch:
            weights = self.learner.stage.weights
            self.best_weights = {name: each.detach().to("cpu", copy=True) for name, each in weights.items()}
        self._save()
        emit(Metrics(metrics, position.epoch))

    def _save(self) -> None:
        learner = self.learner
        kinds: dict[str, Any] = {
            "weights": learner.stage.weights,
            "optimizer": learner.optimizer.state(),
            "best": self.best_weights,
        }
        own: dict[str, torch.Tensor] = {
            f"{kind}/{name}": tensor for kind, named in kinds.items() for name, tensor in named.items()
        }
        header = {"position": asdict(self.position), "loss_scale": learner.loss_scale}
        save_checkpoint(self.checkpoints, self.position.step, header, own, learner.rank)
        self.saved_at = time.monotonic()
