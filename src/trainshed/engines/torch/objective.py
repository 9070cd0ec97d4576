"""What a problem supplies to the PyTorch loop, and the order of its batches."""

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
    """A problem's model, data and loss."""

    @property
    def lengths(self) -> Mapping[Split, NDArray[Any]]:
        """The number of tokens in each row."""

    def build(self) -> Any:
        """Return a whole transformers model, on the CPU."""

    def batch(self, split: Split, rows: Rows) -> Batch: ...

    def loss(self, output: Any, batch: Batch) -> torch.Tensor:
        """Return the loss, summed over the rows. A row's loss must not depend on other rows or padding."""


def training_batches(lengths: NDArray[Any], size: int, seed: int, epoch: int) -> list[Rows]:
    """Shuffle all rows into global batches of similar lengths. The result does not depend on the devices."""
    random = np.random.default_rng([seed, epoch, SHUFFLE_STREAM])
    pools = in_batches(random.permutation(len(lengths)), size * BATCHES_SORTED_TOGETHER)
    batches = [batch for pool in pools for batch in by_length(pool, lengths, size)]
    return [batches[index] for index in random.permutation(len(batches))]


def by_length(rows: Rows, lengths: NDArray[Any], size: int) -> list[Rows]:
    """Return the rows in batches, the longest rows first."""
    return in_batches(rows[np.argsort(-lengths[rows], kind="stable")], size)


def micro_batches_of(batch: Rows, replica: int, replicas: int, micro_batch_rows: int) -> list[Rows]:
    """Return one replica's micro-batches, of which a short batch may leave it none.

    The replicas take rows in turn, so that they get equal work.
    """
    return in_batches(batch[replica::replicas], micro_batch_rows)
