"""What a kind of problem gives the loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from numpy.typing import NDArray

from trainshed.engines.shares import Rows
from trainshed.records import Split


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
