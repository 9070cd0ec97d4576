"""Orbax's files of one text for each name. It writes them by JSON Pointer, so a slash in a name nests."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainshed.weights.damage import damaged, read_as


def read_texts(path: Path) -> dict[str, str]:
    return dict(_flattened(read_as(dict[str, Any], path), "", path))


def as_written(name: str) -> str:
    """Orbax does not escape a name, so what looks like one of the pointer's escapes is taken for it."""
    return name.replace("~1", "/").replace("~0", "~")


def _flattened(nested: dict[str, Any], above: str, path: Path) -> Iterator[tuple[str, str]]:
    for key, value in nested.items():
        if isinstance(value, str):
            yield above + key, value
        elif isinstance(value, dict):
            yield from _flattened(value, f"{above}{key}/", path)
        else:
            raise damaged(path, f"{above}{key} is not a string")
