"""What a file or folder of weights holds, whatever its format."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - it teaches NumPy the names of bfloat16 and the 8-bit floats
import numpy as np
from numpy.typing import NDArray

from trainshed.errors import InputError
from trainshed.weights.placements import Placement

Keys = tuple[str, ...]
Reader = Callable[[], NDArray[Any]]


@dataclass(frozen=True)
class Array:
    keys: Keys  # Its way down the tree. A key may hold dots itself.
    shape: tuple[int, ...] | None = None
    dtype: str | None = None  # As NumPy names it.
    placement: Placement | None = None

    @property
    def size(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Weights:
    path: Path  # What was opened: of a folder of steps, that is the latest step.
    format: str
    arrays: dict[str, Array]
    readers: dict[str, Reader] | None = None
    others: dict[Keys, str] = field(default_factory=dict)  # The leaves that are no arrays, described.
    notes: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # Of safetensors. They may be links out of `path`.
    metadata: dict[str, str] = field(default_factory=dict)  # Of safetensors.

    @property
    def has_data(self) -> bool:
        return self.readers is not None

    def read(self, name: str) -> NDArray[Any]:
        if self.readers is None:
            raise self.no_data()
        return self.readers[name]()

    def no_data(self) -> InputError:
        return InputError(
            f"{self.path} holds the arrays' names and devices, and none of their values. "
            "Give the folder of the whole checkpoint."
        )
