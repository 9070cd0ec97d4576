"""One stage's optimizer, whole or sharded over the replicas, and its learning-rate schedule."""

import math
from typing import Any

import torch
from torch import nn

from trainshed.engines.settings import LR_FACTOR, TrainSettings
from trainshed.engines.torch.devices import Rank

EPSILON = 1e-6  # BERT's own. With torch's 1e-8, rounding noise in a zero gradient becomes an update.


class Optimizer:
    """AdamW or SGD over one stage's weights. `held` has those whose optimizer state is in this process."""

    def __init__(
        self, weights: dict[str, nn.Parameter], settings: TrainSettings, rank: Rank, sharded: bool
    ) -> None:
        decay = settings.weight_decay if settings.optimizer == "adamw" else 0
        alike: dict[tuple[float, float], list[nn.Parameter]] = {}
        for weight in weights.values():
            factor = getattr(weight, LR_FACTOR, None)
            alike.setdefault((factor or 1, decay if weight.ndim > 1 and not factor else 0), []).append(weight)
        groups = [
            {"params": same, LR_FACTOR: each[0], "weight_decay": each[1]} for each, same in alike.items()
        ]
        is_sgd = settings.optimizer == "sgd"
        kind: Any = torch.optim.SGD if is_sgd else torch.optim.AdamW
        options: Any = {"momentum": settings.momentum} if is_sgd else {"eps": EPSILON, "fused": True}
        if sharded:
            from torch.distributed.optim import ZeroRedundancyOptimizer  # Takes a second to import.

            self._optimizer: Any = ZeroRedundancyOptimizer(
                groups, kind, rank.across_replicas, lr=settings.lr, **options
            )
            self._local = self._optimizer.optim
        else:
            self._optimizer = self._local = kind(groups, lr=settings.lr, **options)
        held = {weight for group in self._local.param_groups for weight in group["params"]}
        self.held = {name: weight for name, weight in weights.items() if weight in held}

    def step(self, rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group[LR_FACTOR]
        self._optimizer.step()

    def state(self) -> dict[str, torch.Tensor]:
        """Return the optimizer state in this process, under keys of the form WEIGHT/SLOT."""
        return {
            f"{name}/{slot}": value
            for name, weight in self.held.items()
            for slot, value in self._local.state[weight].items()
        }

    def restore(self, key: str, value: torch.Tensor) -> None:
        name, _, slot = key.rpartition("/")
        self._local.state[self.held[name]][slot] = value.to(self.held[name].device)


def learning_rate(settings: TrainSettings, step: int, total_steps: int) -> float:
    """Return the learning rate of update `step`, counted from 0. It is never zero."""
    if settings.schedule == "constant":
        return settings.lr
    warmup = int(total_steps * settings.warmup_share)
    if step < warmup:
        return settings.lr * (step + 1) / warmup
    done = (step - warmup) / (total_steps - warmup)
    return settings.lr * (1 - done if settings.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2)
