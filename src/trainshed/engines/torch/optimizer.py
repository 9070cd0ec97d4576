"""One stage's optimizer, whole or sharded over the replicas, and its learning-rate schedule."""

import math
from typing import Any

import torch
from torch import nn

from trainshed.engines.settings import FinetuneSettings
from trainshed.engines.torch.devices import Rank

EPSILON = 1e-6  # BERT's own. With torch's 1e-8, rounding noise in a zero gradient becomes an update.


class Optimizer:
    def __init__(
        self, weights: dict[str, nn.Parameter], settings: FinetuneSettings, rank: Rank, sharded: bool
    ) -> None:
        decay = settings.weight_decay if settings.optimizer == "adamw" else 0
        groups = [
            {"params": [weight for weight in weights.values() if weight.ndim > 1], "weight_decay": decay},
            {"params": [weight for weight in weights.values() if weight.ndim < 2], "weight_decay": 0},
        ]
        kind: Any = torch.optim.SGD if settings.optimizer == "sgd" else torch.optim.AdamW
        options: dict[str, Any] = (
            {"momentum": settings.momentum}
            if settings.optimizer == "sgd"
            else {"eps": EPSILON, "fused": True}
        )
        if sharded:
            from torch.distributed.optim import ZeroRedundancyOptimizer  # Takes a second to import.

            self._whole: Any = ZeroRedundancyOptimizer(
                groups, kind, rank.across_replicas, lr=settings.lr, **options
            )
            self._own = self._whole.optim
        else:
            self._whole = self._own = kind(groups, lr=settings.lr, **options)
        held = {weight for group in self._own.param_groups for weight in group["params"]}
        self.held = {name: weight for name, weight in weights.items() if weight in held}

    def step(self, rate: float) -> None:
        for group in self._whole.param_groups:
            group["lr"] = rate
        self._whole.step()

    def state(self) -> dict[str, torch.Tensor]:
        """What this process holds, as WEIGHT/SLOT."""
        return {
            f"{name}/{slot}": value
            for name, weight in self.held.items()
            for slot, value in self._own.state[weight].items()
        }

    def restore(self, key: str, value: torch.Tensor) -> None:
        name, _, slot = key.rpartition("/")
        self._own.state[self.held[name]][slot] = value.to(self.held[name].device)


def learning_rate(settings: FinetuneSettings, step: int, total_steps: int) -> float:
    """For the update numbered `step`, from 0. None has a rate of zero."""
    if settings.schedule == "constant":
        return settings.lr
    warmup = int(total_steps * settings.warmup_share)
    if step < warmup:
        return settings.lr * (step + 1) / warmup
    done = (step - warmup) / (total_steps - warmup)
    return settings.lr * (1 - done if settings.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2)
