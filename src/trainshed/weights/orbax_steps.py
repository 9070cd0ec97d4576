"""Orbax's folders: a CheckpointManager's holds steps, and a step holds items."""

import re
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from trainshed.errors import InputError, some_of
from trainshed.weights.contents import Array, Keys, Reader, Weights
from trainshed.weights.damage import damaged, read_as
from trainshed.weights.orbax_item import is_item, open_item
from trainshed.weights.sharding import SHARDING

STEP_METADATA = "_CHECKPOINT_METADATA"
UNFINISHED = ".orbax-checkpoint-tmp"
STEP_NAME = re.compile(r"(?:.*_)?(\d+)")
TREE_HANDLER = re.compile("PyTree|Standard")


class _StepMetadata(BaseModel):
    item_handlers: dict[str, str | None] | str | None = None  # A string where the step is its own item.


def open_orbax(folder: Path) -> Weights | None:
    """None for a folder that is not Orbax's."""
    if any(UNFINISHED in part for part in folder.resolve().parts[-2:]):
        raise _unfinished(folder)
    if is_item(folder) or (folder / STEP_METADATA).is_file():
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
            notes.append(f"Saves that did not finish: {some_of(each.name for each in unfinished)}.")
        return replace(weights, notes=[*notes, *weights.notes])
    if unfinished:
        raise _unfinished(unfinished[-1])
    if apart := sorted(str(each.parent) for each in folder.glob(f"*/{STEP_METADATA}")):
        raise InputError(f"{folder} is no checkpoint, but holds some. Give one of them: {some_of(apart)}.")
    return _open_step(folder) if _is_step(folder) else None


def _is_step(folder: Path) -> bool:
    """Older steps have no metadata of their own."""
    return (folder / STEP_METADATA).is_file() or is_item(folder) or any(map(is_item, folder.glob("*/")))


def _open_step(step: Path) -> Weights:
    handlers = {}
    if (step / STEP_METADATA).is_file():
        recorded = read_as(_StepMetadata, step / STEP_METADATA).item_handlers
        handlers = recorded if isinstance(recorded, dict) else {}
    if is_item(step):
        return open_item(step)
    folders = {each.name: each for each in sorted(step.glob("[!.]*/"))}
    if unfinished := [each for name, each in folders.items() if UNFINISHED in name]:
        raise _unfinished(unfinished[0])
    if missing := sorted(handlers.keys() - folders.keys()):
        raise damaged(step, f"it lacks the item {some_of(missing)} (any other opens by its own folder)")
    items = {
        name: open_item(each)
        for name, each in folders.items()
        if is_item(each) or (each / SHARDING).exists() or TREE_HANDLER.search(handlers.get(name) or "")
    }
    if not items:
        raise InputError(f"{step} holds no tree of arrays. Its save may have been cut short.")
    skipped = [name for name in folders if name not in items]
    notes = [f"Its other items are not shown: {some_of(skipped, 10)}."] * bool(skipped)
    weights = next(iter(items.values())) if len(items) == 1 else _joined(step, items)
    return replace(weights, path=step, notes=[*weights.notes, *notes])


def _joined(step: Path, items: dict[str, Weights]) -> Weights:
    """Each name begins with its item's."""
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


def _unfinished(folder: Path) -> InputError:
    return InputError(
        f"{folder} is a save that Orbax has not finished: it is under way, or was cut short. "
        "Wait for it, or give an earlier step."
    )
