"""The base of every typed part of the config."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    # Strict, so that `train.epochs=true` is refused and not read as 1.
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


def flatten(tree: Mapping[str, Any], depth: float = math.inf, prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys that users type."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping) and depth > 1:
            flat |= flatten(value, depth - 1, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat
