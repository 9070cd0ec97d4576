"""One stage's optimizer, whole or sharded over the replicas, and its learning-rate schedule."""

import math
from typing import Any

import torch
from torch import nn

from trainshed.engines.muon import orthogonaliser
from trainshed.engines.settings import LR_FACTOR, TrainSettings
from trainshed.engines.torch.devices import Rank
from trainshed.engines.torch.stage import Stage

EPSILON = 1e-6  # BERT's own. With torch's 1e-8, rounding noise in a zero gradient becomes an update.
MUON_MOMENTUM = "muon_momentum"


class Optimizer:
    """The optimizer of one stage's weights. `held` has those whose state is in this process."""

    def __init__(self, stage: Stage, settings: TrainSettings, rank: Rank, sharded: bool) -> None:
        weights = stage.weights
        decay = settings.weight_decay if settings.optimizer in ("adamw", "muon") else 0
        alike: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
        for weight in weights.values():
            factor, is_muon = getattr(weight, LR_FACTOR, None), weight in stage.hidden_kernels
            rate = (factor or 1) * (settings.muon_lr_factor if is_muon else 1)
            alike.setdefault((rate, decay if weight.ndim > 1 and not factor else 0, is_muon), []).append(
                weight
            )
        groups = [
            {"params": same, LR_FACTOR: rate, "weight_decay": own_decay}
            | ({MUON_MOMENTUM: settings.momentum} if is_muon else {})
            for (rate, own_decay, is_muon), same in alike.items()
        ]
        is_sgd = settings.optimizer == "sgd"
        kind: Any = torch.optim.SGD if is_sgd else Muon if stage.hidden_kernels else torch.optim.AdamW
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


class Muon(torch.optim.AdamW):
    """Muon for the groups that have a MUON_MOMENTUM, and AdamW for the rest. torch's own takes no kernels."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = self.param_groups
        for group in groups:
            for weight in group["params"] if MUON_MOMENTUM in group else ():
                self._update(weight, group["lr"], group[MUON_MOMENTUM])
        self.param_groups = [group for group in groups if MUON_MOMENTUM not in group]
        super().step()
        self.param_groups = groups

    def _update(self, weight: Any, rate: float, momentum: float) -> None:
        slot = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
        matrix = weight.grad.add(slot.mul_(momentum).add_(weight.grad), alpha=momentum).flatten(1)
        is_wide, rank = len(matrix) <= matrix.shape[1], min(matrix.shape)
        gram = matrix @ matrix.T if is_wide else matrix.T @ matrix
        factor = orthogonaliser(gram, torch.eye(rank, device=weight.device), torch.trace)
        norm = weight.norm()
        factor *= rate * norm / rank**0.5
        weight -= (factor @ matrix if is_wide else matrix @ factor).view(weight.shape)
        weight *= norm / weight.norm()


def learning_rate(settings: TrainSettings, step: int, total_steps: int) -> float:
    """Return the learning rate of update `step`, counted from 0. It is never zero."""
    if settings.schedule == "constant":
        return settings.lr
    warmup = int(total_steps * settings.warmup_share)
    if step < warmup:
        return settings.lr * (step + 1) / warmup
    done = (step - warmup) / (total_steps - warmup)
    return settings.lr * (1 - done if settings.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2)
