"""Checks the arguments of `fit_keras` and `fit_torch`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.engines.run import Run
from trainshed.errors import InputError
from trainshed.records import Framework


def as_arrays(pair: Any, name: str) -> list[NDArray[Any]]:
    """Return the inputs of an (inputs, targets) pair and then its targets, in the frameworks' usual types."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"`{name}` should be a pair of arrays, as in {name}=(inputs, targets).")
    inputs, targets = pair
    arrays = [
        _as_numbers(each, name) for each in (*(inputs if isinstance(inputs, tuple) else [inputs]), targets)
    ]
    if len({len(each) for each in arrays}) > 1:
        raise InputError(
            f"The arrays of `{name}` have {' and '.join(str(len(each)) for each in arrays)} rows."
        )
    return arrays


def check_framework(run: Run, framework: Framework) -> None:
    if run.devices.framework != framework:
        setting = "parallel.replicas=1" if framework == "torch" else "strategy=one_device"
        raise InputError(f"The imports of `fit` do not show that it uses {framework}. Set {setting}.")


def _as_numbers(values: Any, name: str) -> NDArray[Any]:
    array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    try:
        return array if array.dtype.kind in "iu" else array.astype(np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` should hold numbers: {error}") from None
