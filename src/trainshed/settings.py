"""The base of every typed part of the config."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

Direction = Literal["minimize", "maximize"]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _as_people_mean_it(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if isinstance(value, bool) and field.annotation is not bool:  # pydantic would read it as 0 or 1.
            raise ValueError("should not be true or false")
        if value is None and isinstance(field.default, Settings | dict):  # A heading with nothing under it.
            return {}
        return value


def flatten(tree: Mapping[str, Any], depth: float = math.inf, prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys that users type."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping) and depth > 1:
            flat |= flatten(value, depth - 1, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat
