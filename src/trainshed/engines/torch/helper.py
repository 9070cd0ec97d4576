"""`trainshed.fit_torch`: the PyTorch loop, for a user's `fit` to call with their own data and loss."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset, default_collate

from trainshed.cache.dependencies import tracing_paths
from trainshed.engines.arrays import as_arrays, check_framework
from trainshed.engines.batches import Rows, check_loss_splits
from trainshed.engines.run import Run
from trainshed.engines.torch.loop import train_model
from trainshed.engines.torch.objective import Batch, per_row
from trainshed.records import Split

Examples = tuple[Any, Any] | Dataset[Any]


def fit_torch(
    run: Run,
    build: Callable[[], nn.Module] | nn.Module,
    loss: Callable[..., torch.Tensor],
    train: Examples,
    val: Examples | None = None,
) -> nn.Module:
    """Train a model, or the one that `build()` returns, by the recipe's `train` and `parallel`.

    `train` and `val` are (inputs, targets), or data sets of such pairs, and `loss(outputs, targets)` is any
    PyTorch loss. The loop logs, stops early, checkpoints and resumes. The model comes back on the CPU, in
    evaluation mode. Of several workers, only one goes on after this call.
    """
    check_framework(run, "torch")
    model: nn.Module = run.train_with(train_model, _Examples(run, build, loss, train, val))
    return model


class _Examples:
    metrics = ("loss",)
    lengths = None

    def __init__(self, run: Run, build: Any, loss: Any, train: Any, val: Any) -> None:
        self.run, self._build, self.loss = run, build, loss
        given: dict[Split, Any] = {"train": train, "val": ([], []) if val is None else val}
        self.splits: dict[Split, Any] = {
            name: each if isinstance(each, Dataset) else as_arrays(each, name) for name, each in given.items()
        }
        self.sizes = {
            name: len(each[0] if isinstance(each, list) else each) for name, each in self.splits.items()
        }

    def build(self) -> nn.Module:
        model: nn.Module = (
            self._build if isinstance(self._build, nn.Module) else tracing_paths()(self._build)()
        )
        model.cpu().eval()

        @torch.no_grad()
        def losses(rows: Rows) -> torch.Tensor:
            batch = self.batch("train", rows)
            output = model(**batch.inputs) if isinstance(batch.inputs, dict) else model(*batch.inputs)
            return self.measure(output, batch)["loss"]

        losses(np.arange(min(self.sizes["train"], 2)))  # It gives lazy layers their weights.
        check_loss_splits(losses, self.sizes["train"], self.run.settings, self.run.devices.replicas)
        return model

    def batch(self, split: Split, rows: Rows, epoch: int | None = None) -> Batch:
        examples = self.splits[split]
        if isinstance(examples, list):
            *inputs, targets = (torch.from_numpy(each[rows]) for each in examples)
            return Batch(tuple(inputs), targets if targets.is_floating_point() else targets.long())
        with torch.random.fork_rng(devices=[]):
            collated, targets = default_collate([self._item(examples, int(row), epoch or 0) for row in rows])
        if isinstance(collated, torch.Tensor | list | tuple):
            return Batch((collated,) if isinstance(collated, torch.Tensor) else tuple(collated), targets)
        return Batch(dict(collated), targets)

    def measure(self, output: Any, batch: Batch) -> dict[str, torch.Tensor]:
        if isinstance(output, torch.Tensor) and batch.targets.ndim == 1 and output.shape[1:] == (1,):
            output = output[:, 0]  # Else the two would broadcast to a square.
        return {"loss": per_row(self.loss, output, batch.targets)}

    def _item(self, examples: Dataset[Any], row: int, epoch: int) -> Any:
        """Seed each row by itself, so that its augmentation is the same on any number of replicas."""
        seed = int(np.random.SeedSequence([self.run.seed, epoch, row]).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        return examples[row]
