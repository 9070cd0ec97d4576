"""How a judge takes pictures, by its MLflow signature. That is known before any training."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.errors import InputError, some_of
from trainshed.picture_sets.png import as_png

Pixels = NDArray[np.uint8]
COLUMN_TYPES = {"double": "float64", "float": "float32", "integer": "int32", "long": "int64"}


class JudgeInputs:
    def __init__(
        self,
        signature: list[dict[str, Any]],
        shape: tuple[int, ...],
        as_file: Callable[[Pixels], bytes] = as_png,
    ) -> None:
        self._as_file = as_file
        kinds = [each["type"] for each in signature]
        self._columns = [each.get("name", place) for place, each in enumerate(signature)]
        self._tensor: tuple[int, ...] | None = None
        self._dtype: str | None = None  # None for files.
        if kinds == ["binary"]:
            return
        if kinds == ["tensor"]:
            spec = signature[0]["tensor-spec"]
            self._dtype, self._tensor = spec["dtype"], tuple(spec["shape"][1:])
            if math.prod(self._tensor) != math.prod(shape):
                raise _unfit(f"it takes {_spelled(self._tensor)} numbers", shape)
        elif len(kinds) == math.prod(shape) and len(set(kinds)) == 1 and kinds[0] in COLUMN_TYPES:
            self._dtype = COLUMN_TYPES[kinds[0]]
        else:
            columns = f"it takes the column(s) {some_of(map(str, self._columns))}"
            raise _unfit(columns if signature else "it has no signature", shape)

    @property
    def are_floats(self) -> bool:
        return self._dtype is not None and np.issubdtype(self._dtype, np.floating)

    def of(self, pixels: Pixels, black_and_white: list[float]) -> Any:
        if self._dtype is None:
            return pd.DataFrame({self._columns[0]: list(map(self._as_file, pixels))})
        values = (np.interp(pixels, (0, 255), black_and_white) if self.are_floats else pixels).astype(
            self._dtype
        )
        if self._tensor is None:
            return pd.DataFrame(values.reshape(len(pixels), -1), columns=self._columns)
        planes = values.transpose(0, 3, 1, 2)
        is_planar = values.shape[1:] != self._tensor == planes.shape[1:]
        return (planes if is_planar else values).reshape(-1, *self._tensor)


def _unfit(cause: str, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"It is not a classifier of these pictures: {cause}, and a judge takes picture files or "
        f"{_spelled(shape)} numbers."
    )


def _spelled(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
