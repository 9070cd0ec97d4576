"""What a problem supplies to the PyTorch loop, and the order of its batches."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_map

from trainshed.engines.batches import SHUFFLE_STREAM, Rows, in_batches
from trainshed.records import Split

BATCHES_SORTED_TOGETHER = 100  # More would pad less, but put the same rows together in every epoch.


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, torch.Tensor] | tuple[torch.Tensor, ...]  # The model's arguments, by name or in order.
    targets: torch.Tensor

    def to(self, device: torch.device) -> "Batch":
        return Batch(*tree_map(lambda tensor: tensor.to(device), (self.inputs, self.targets)))


class Objective(Protocol):
    """A problem's model, data and loss."""

    @property
    def sizes(self) -> Mapping[Split, int]: ...

    @property
    def lengths(self) -> Mapping[Split, NDArray[Any]] | None:
        """The number of tokens in each row, to group batches by. None where all rows are of one size."""

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names that `measure` returns and that are reported, "loss" among them."""

    def build(self) -> Any:
        """Return a whole `torch.nn.Module`, on the CPU."""

    def batch(self, split: Split, rows: Rows, epoch: int | None = None) -> Batch:
        """Load rows. Only training gives an epoch. Randomness must follow from the seed, it and the row."""

    def measure(self, output: Any, batch: Batch) -> dict[str, torch.Tensor]:
        """Return each metric's value for each row, which must not depend on other rows or on padding.

        "objective" is minimised if it is there, and else "loss", which also chooses the best epoch.
        """


def training_batches(rows: int, lengths: NDArray[Any] | None, size: int, seed: int, epoch: int) -> list[Rows]:
    """Shuffle all rows into global batches, of similar lengths if given any. The devices play no part."""
    random = np.random.default_rng([seed, epoch, SHUFFLE_STREAM])
    if lengths is None:
        return in_batches(random.permutation(rows), size)
    pools = in_batches(random.permutation(rows), size * BATCHES_SORTED_TOGETHER)
    batches = [batch for pool in pools for batch in by_length(pool, lengths, size)]
    return [batches[index] for index in random.permutation(len(batches))]


def per_row(loss: Callable[..., torch.Tensor], outputs: Any, targets: torch.Tensor) -> torch.Tensor:
    """Return a user's loss for each row. A mean is given to every row, which keeps its weight."""
    if isinstance(loss, torch.nn.Module) and hasattr(loss, "reduction"):
        loss = copy.copy(loss).to(targets.device)
        loss.reduction = "none"  # type: ignore[assignment]
    values = loss(outputs.float() if isinstance(outputs, torch.Tensor) else outputs, targets).float()
    return values.expand(len(targets)) if values.ndim == 0 else values.reshape(len(targets), -1).mean(dim=1)


def by_length(rows: Rows, lengths: NDArray[Any], size: int) -> list[Rows]:
    """Return the rows in batches, the longest rows first."""
    return in_batches(rows[np.argsort(-lengths[rows], kind="stable")], size)


def micro_batches_of(batch: Rows, replica: int, replicas: int, micro_batch_rows: int) -> list[Rows]:
    """Return one replica's micro-batches, of which a short batch may leave it none.

    The replicas take rows in turn, so that they get equal work.
    """
    return in_batches(batch[replica::replicas], micro_batch_rows)
