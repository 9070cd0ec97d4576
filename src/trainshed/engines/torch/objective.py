"""What a kind of problem gives the loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from trainshed.engines.batches import SHUFFLE_STREAM, Rows, in_batches
from trainshed.records import Split

BATCHES_SORTED_TOGETHER = 100  # More would pad less, but put the same rows together in every epoch.


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, torch.Tensor]  # The model's arguments, `input_ids` among them.
    targets: torch.Tensor

    def to(self, device: torch.device) -> "Batch":
        return Batch({name: each.to(device) for name, each in self.inputs.items()}, self.targets.to(device))


class Objective(Protocol):
    @property
    def lengths(self) -> Mapping[Split, NDArray[Any]]:
        """The tokens of each row."""

    def build(self) -> Any:
        """A whole transformers model, on the CPU."""

    def batch(self, split: Split, rows: Rows) -> Batch: ...

    def loss(self, output: Any, batch: Batch) -> torch.Tensor:
        """Summed over the rows. A row's own must not depend on the others, or on padding."""


def training_batches(lengths: NDArray[Any], size: int, seed: int, epoch: int) -> list[Rows]:
    """Every row once, in global batches of like lengths. The devices have no say in it."""
    random = np.random.default_rng([seed, epoch, SHUFFLE_STREAM])
    pools = in_batches(random.permutation(len(lengths)), size * BATCHES_SORTED_TOGETHER)
    batches = [batch for pool in pools for batch in by_length(pool, lengths, size)]
    return [batches[index] for index in random.permutation(len(batches))]


def by_length(rows: Rows, lengths: NDArray[Any], size: int) -> list[Rows]:
    return in_batches(rows[np.argsort(-lengths[rows], kind="stable")], size)


def micro_batches_of(batch: Rows, replica: int, replicas: int, micro_batch_rows: int) -> list[Rows]:
    """Dealt in turn, so that replicas get equal work. A short batch may leave one with no pass."""
    return in_batches(batch[replica::replicas], micro_batch_rows)
