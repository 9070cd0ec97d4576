"""Orbax's `_sharding` file: JSON from each array's name, in base64, to a string of more JSON."""

import base64
import functools
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveInt, ValidationError

from trainshed.weights.damage import damaged, first_fault
from trainshed.weights.placements import Axes, Device, Mesh, Placement
from trainshed.weights.pointers import read_texts

SHARDING = "_sharding"


class _Id(BaseModel):
    id: int


class _Sharding(BaseModel):
    sharding_type: str = "NamedSharding"
    device_str: str | None = None
    shape: tuple[PositiveInt, ...] | None = None
    axis_names: tuple[str, ...] = ()
    partition_spec: tuple[Axes, ...] | None = None
    device_mesh: dict[str, Any] | None = None


def read_sharding(path: Path) -> dict[str, Placement]:
    entries = read_texts(path)
    placements = {}
    for name, text in zip(_names(list(entries), path), entries.values(), strict=True):
        try:
            placements[name] = _placement(text)
        except ValueError as error:
            cause = first_fault(error) if isinstance(error, ValidationError) else error
            raise damaged(path, f"the placement of {name} cannot be read ({cause})") from None
    return placements


def _names(keys: list[str], path: Path) -> list[str]:
    """Older files have the names themselves, of which a few may pass for base64 by chance."""
    names = list(map(_decoded, keys))
    plain = [key for key, name in zip(keys, names, strict=True) if name is None]
    if not plain:
        return list(map(str, names))
    if len(plain) < len(keys) / 2 and not any("." in key for key in plain):
        raise damaged(path, f"the key {plain[0]} is not base64, as the others are")
    return keys


def _decoded(key: str) -> str | None:
    try:
        name = base64.urlsafe_b64decode(key).decode()
    except ValueError:
        return None
    # The decoder skips what is not in its alphabet, such as dots.
    return name if base64.urlsafe_b64encode(name.encode()).decode() == key else None


@functools.lru_cache  # Thousands of arrays share a few placements, and a mesh may list thousands of devices.
def _placement(text: str) -> Placement:
    found = _Sharding.model_validate_json(text)
    if found.sharding_type == "SingleDeviceSharding":
        if not found.device_str:
            raise ValueError("it names no device")
        return Device(found.device_str)
    if found.sharding_type != "NamedSharding":
        raise ValueError(f"Orbax writes no {found.sharding_type}")
    if found.shape is None or found.partition_spec is None or len(found.shape) != len(found.axis_names):
        raise ValueError("it lacks the mesh's shape, a name for each axis, or the partition spec")
    ids = _ids(found.device_mesh.get("mesh")) if found.device_mesh else None
    return Mesh(found.shape, found.axis_names, found.partition_spec, ids)


def _ids(nested: Any) -> tuple[int, ...]:
    if isinstance(nested, list):
        return tuple(each for inner in nested for each in _ids(inner))
    return (_Id.model_validate(nested).id,)
