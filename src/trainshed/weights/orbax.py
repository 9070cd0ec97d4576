"""Opens Orbax checkpoints without Orbax or JAX.

A CheckpointManager's folder holds steps, a step holds items, and an item is one tree of arrays. Its
`_sharding` file says which devices held each array.
"""

import base64
import functools
import re
import reprlib
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveInt, ValidationError

from trainshed.errors import InputError, list_some
from trainshed.weights.contents import (
    Array,
    Axes,
    Device,
    Keys,
    Mesh,
    Placement,
    Reader,
    Weights,
    damaged,
    first_fault,
    read_as,
)

SHARDING = "_sharding"
METADATA, MANIFEST, STRINGS = "_METADATA", "manifest.ocdbt", "_strings.json"
ARRAY_TYPES = ("jax.Array", "np.ndarray", "scalar")
EMPTY_TYPES = {"None": "None", "Dict": "{}", "List": "[]", "Tuple": "()", "NamedTuple": "()"}

STEP_METADATA = "_CHECKPOINT_METADATA"
UNFINISHED = ".orbax-checkpoint-tmp"
STEP_NAME = re.compile(r"(?:.*_)?(\d+)")
TREE_HANDLER = re.compile("PyTree|Standard")


class _Id(BaseModel):
    id: int


class _Sharding(BaseModel):
    sharding_type: str = "NamedSharding"
    device_str: str | None = None
    shape: tuple[PositiveInt, ...] | None = None
    axis_names: tuple[str, ...] = ()
    partition_spec: tuple[Axes, ...] | None = None
    device_mesh: dict[str, Any] | None = None


class _Key(BaseModel):
    key: str | int


class _Value(BaseModel):
    value_type: str
    skip_deserialize: bool = False


class _Leaf(BaseModel):
    key_metadata: list[_Key]
    value_metadata: _Value


class _Metadata(BaseModel):
    tree_metadata: dict[str, _Leaf]
    use_zarr3: bool = False
    use_ocdbt: bool = False  # Older files do not say.
    store_array_data_equal_to_fill_value: bool = False


class _StepMetadata(BaseModel):
    item_handlers: dict[str, str | None] | str | None = None  # A string where the step is its own item.


def open_orbax(folder: Path) -> Weights | None:
    """Open an item, a step, or the latest step of a manager's folder. Return None for any other folder."""
    if any(UNFINISHED in part for part in folder.resolve().parts[-2:]):
        raise _unfinished_error(folder)
    if _is_item(folder) or (folder / STEP_METADATA).is_file():
        return _open_step(folder)
    inner = sorted(folder.glob("*/"))
    unfinished = [each for each in inner if UNFINISHED in each.name]
    steps = [(int(found[1]), each) for each in inner if (found := STEP_NAME.fullmatch(each.name))]
    if any(_is_step(each) for _, each in steps):
        unfinished += [each for _, each in steps if not any(each.iterdir())]
        steps = [(number, each) for number, each in steps if each not in unfinished]
        _, latest = max(steps)
        weights = _open_step(latest)
        notes = [f"This is the latest of {len(steps):,} step(s) in {folder}."]
        if unfinished:
            notes.append(f"Saves that did not finish: {list_some(each.name for each in unfinished)}.")
        return replace(weights, notes=[*notes, *weights.notes])
    if unfinished:
        raise _unfinished_error(unfinished[-1])
    if apart := sorted(str(each.parent) for each in folder.glob(f"*/{STEP_METADATA}")):
        raise InputError(f"{folder} is no checkpoint, but holds some. Give one of them: {list_some(apart)}.")
    return _open_step(folder) if _is_step(folder) else None


def open_sharding(path: Path) -> Weights:
    """Open a `_sharding` file alone, which has the arrays' names and devices and no values."""
    placements = _read_placements(path)
    if not placements:
        raise damaged(path, "it lists no arrays")
    arrays = {name: Array(tuple(name.split(".")), placement=each) for name, each in placements.items()}
    notes = [f"For shapes and values, give its folder: {path.parent}"] if _is_item(path.parent) else []
    return Weights(path, "Orbax sharding manifest", arrays, notes=notes)


def _is_step(folder: Path) -> bool:
    """Return whether a folder is a step. Older steps have no metadata of their own."""
    return (folder / STEP_METADATA).is_file() or _is_item(folder) or any(map(_is_item, folder.glob("*/")))


def _is_item(folder: Path) -> bool:
    """Return whether a folder is an item, whole or not."""
    signs = (METADATA, MANIFEST, "ocdbt.process_*", "array_metadatas", "*/.zarray", "*/zarr.json")
    return any(any(folder.glob(sign)) for sign in signs)


def _open_step(step: Path) -> Weights:
    handlers = {}
    if (step / STEP_METADATA).is_file():
        recorded = read_as(_StepMetadata, step / STEP_METADATA).item_handlers
        handlers = recorded if isinstance(recorded, dict) else {}
    if _is_item(step):
        return _open_item(step)
    folders = {each.name: each for each in sorted(step.glob("[!.]*/"))}
    if unfinished := [each for name, each in folders.items() if UNFINISHED in name]:
        raise _unfinished_error(unfinished[0])
    if missing := sorted(handlers.keys() - folders.keys()):
        raise damaged(step, f"it lacks the item {list_some(missing)} (any other opens by its own folder)")
    items = {
        name: _open_item(each)
        for name, each in folders.items()
        if _is_item(each) or (each / SHARDING).exists() or TREE_HANDLER.search(handlers.get(name) or "")
    }
    if not items:
        raise InputError(f"{step} holds no tree of arrays. Its save may have been cut short.")
    skipped = [name for name in folders if name not in items]
    notes = [f"Its other items are not shown: {list_some(skipped, 10)}."] if skipped else []
    weights = next(iter(items.values())) if len(items) == 1 else _join_items(step, items)
    return replace(weights, path=step, notes=[*weights.notes, *notes])


def _join_items(step: Path, items: dict[str, Weights]) -> Weights:
    """Join a step's items into one tree, in which each name begins with its item's."""
    arrays: dict[str, Array] = {}
    readers: dict[str, Reader] = {}
    others: dict[Keys, str] = {}
    for item, weights in items.items():
        for name, array in weights.arrays.items():
            if f"{item}.{name}" in arrays:
                raise InputError(f"Two items of {step} give the name {item}.{name}. Give one item's folder.")
            arrays[f"{item}.{name}"] = replace(array, keys=(item, *array.keys))
        readers |= {f"{item}.{name}": reader for name, reader in (weights.readers or {}).items()}
        others |= {(item, *keys): text for keys, text in weights.others.items()}
    formats = {each.format for each in items.values()}
    notes = [note for each in items.values() for note in each.notes]
    return Weights(
        step, formats.pop() if len(formats) == 1 else "Orbax checkpoint", arrays, readers, others, notes
    )


def _open_item(folder: Path) -> Weights:
    if not (folder / METADATA).is_file():
        raise damaged(folder, f"it has no {METADATA}")
    metadata = read_as(_Metadata, folder / METADATA)
    placements = _read_placements(folder / SHARDING) if (folder / SHARDING).is_file() else {}
    if find_spec("tensorstore") is None:
        raise InputError(
            f"Reading the arrays of {folder} needs the orbax extra: "
            "in trainshed's folder, `pip install '.[orbax]'`. "
            f"Its {SHARDING} file opens without."
        )
    from trainshed.weights.zarr_arrays import ZarrArrays

    leaves = _leaf_types(metadata, folder)
    ocdbt = metadata.use_ocdbt or (folder / MANIFEST).exists() or any(folder.glob("ocdbt.process_*"))
    has_index = (folder / MANIFEST).is_file()
    if ocdbt and not has_index and any(kind in ARRAY_TYPES for kind in leaves.values()):
        raise damaged(folder, f"it has no {MANIFEST}")
    stored = ZarrArrays(folder, metadata.use_zarr3, has_index, metadata.store_array_data_equal_to_fill_value)
    strings = _read_strings(folder / STRINGS) if (folder / STRINGS).is_file() else {}
    arrays: dict[str, Array] = {}
    others: dict[Keys, str] = {}
    for keys, kind in leaves.items():
        name = ".".join(keys)
        if kind in EMPTY_TYPES:
            others[keys] = EMPTY_TYPES[kind]
        elif kind == "string":
            if _as_written(name) not in strings:
                raise damaged(folder, f"the string {name} is not in {STRINGS}")
            others[keys] = reprlib.repr(strings[_as_written(name)])
        elif kind not in ARRAY_TYPES and name not in stored:
            others[keys] = f"a {kind}, not read"
        elif name in arrays:
            raise InputError(
                f"{folder} has two arrays that Orbax stored under the one name {name}, so one is lost. "
                "Save it again with no dots in the keys."
            )
        else:
            arrays[name] = Array(keys, *stored.describe(name), placements.get(name))
    gaps = (
        f"Chunks of {list_some(stored.with_gaps)} are absent and read as zeros. The Orbax that saved them "
        "left out chunks of zeros, so a lost one cannot be told from those."
    )
    storage = f"zarr {3 if metadata.use_zarr3 else 2}{', OCDBT' if ocdbt else ''}"
    readers: dict[str, Reader] = {name: functools.partial(stored.read, name) for name in arrays}
    notes = [gaps] if stored.with_gaps else []
    return Weights(folder, f"Orbax checkpoint ({storage})", arrays, readers, others, notes)


def _leaf_types(metadata: _Metadata, folder: Path) -> dict[Keys, str]:
    leaves = {}
    for leaf in metadata.tree_metadata.values():
        keys, value = tuple(str(each.key) for each in leaf.key_metadata), leaf.value_metadata
        if value.skip_deserialize and value.value_type in ARRAY_TYPES:
            raise InputError(
                f"{folder} keeps {'.'.join(keys)} in Orbax's former msgpack file, which trainshed does not "
                "read. Restore it with Orbax, and save it again."
            )
        leaves[keys] = value.value_type
    return leaves


def _unfinished_error(folder: Path) -> InputError:
    return InputError(
        f"{folder} is a save that Orbax has not finished: it is under way, or was cut short. "
        "Wait for it, or give an earlier step."
    )


def _read_strings(path: Path) -> dict[str, str]:
    return dict(_flatten(read_as(dict[str, Any], path), "", path))


def _as_written(name: str) -> str:
    """Return a name as Orbax stores it, as a JSON pointer that it does not escape."""
    return name.replace("~1", "/").replace("~0", "~")


def _flatten(nested: dict[str, Any], above: str, path: Path) -> Iterator[tuple[str, str]]:
    for key, value in nested.items():
        if isinstance(value, str):
            yield above + key, value
        elif isinstance(value, dict):
            yield from _flatten(value, f"{above}{key}/", path)
        else:
            raise damaged(path, f"{above}{key} is not a string")


def _read_placements(path: Path) -> dict[str, Placement]:
    entries = _read_strings(path)
    placements = {}
    for name, text in zip(_decode_names(list(entries), path), entries.values(), strict=True):
        try:
            placements[name] = _parse_placement(text)
        except ValueError as error:
            cause = first_fault(error) if isinstance(error, ValidationError) else error
            raise damaged(path, f"the placement of {name} cannot be read ({cause})") from None
    return placements


def _decode_names(keys: list[str], path: Path) -> list[str]:
    """Decode the keys from base64. Older files have plain names, of which a few may pass for it."""
    names = list(map(_decode_base64, keys))
    plain = [key for key, name in zip(keys, names, strict=True) if name is None]
    if not plain:
        return list(map(str, names))
    if len(plain) < len(keys) / 2 and not any("." in key for key in plain):
        raise damaged(path, f"the key {plain[0]} is not base64, as the others are")
    return keys


def _decode_base64(key: str) -> str | None:
    try:
        name = base64.urlsafe_b64decode(key).decode()
    except ValueError:
        return None
    # The decoder skips what is not in its alphabet, such as dots.
    return name if base64.urlsafe_b64encode(name.encode()).decode() == key else None


@functools.lru_cache  # Thousands of arrays share a few placements, and a mesh may list thousands of devices.
def _parse_placement(text: str) -> Placement:
    found = _Sharding.model_validate_json(text)
    if found.sharding_type == "SingleDeviceSharding":
        if not found.device_str:
            raise ValueError("it names no device")
        return Device(found.device_str)
    if found.sharding_type != "NamedSharding":
        raise ValueError(f"Orbax writes no {found.sharding_type}")
    if found.shape is None or found.partition_spec is None or len(found.shape) != len(found.axis_names):
        raise ValueError("it lacks the mesh's shape, a name for each axis, or the partition spec")
    ids = _device_ids(found.device_mesh.get("mesh")) if found.device_mesh else None
    return Mesh(found.shape, found.axis_names, found.partition_spec, ids)


def _device_ids(nested: Any) -> tuple[int, ...]:
    if isinstance(nested, list):
        return tuple(each for inner in nested for each in _device_ids(inner))
    return (_Id.model_validate(nested).id,)
