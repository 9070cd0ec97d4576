"""Keeps TensorFlow's convolutions off oneDNN's reference kernel, which is hundreds of times slower.

For a batch of one, TensorFlow hands oneDNN a variable's weights in a layout that no AVX2 kernel takes.
"""

import sys
from collections.abc import Callable
from typing import Any


def avoid_batch_of_one(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function of arrays or DataFrames, so that under oneDNN it gets a lone row twice."""

    def call(*batch: Any) -> Any:
        if len(batch[0]) == 1 and _is_enabled():
            return function(*(part.take([0, 0], axis=0) for part in batch))[:1]
        return function(*batch)

    return call


def _is_enabled() -> bool:
    """Ask TensorFlow, which by default decides by the CPU. If it is not loaded, do not load it."""
    build = sys.modules.get("tensorflow.python.util._pywrap_util_port")
    return build is not None and bool(build.IsMklEnabled())
