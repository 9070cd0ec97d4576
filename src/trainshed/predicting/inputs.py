"""What a kind of problem gives `trainshed predict`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CLASSIFIED = ("input", "label", "probability")


@dataclass(frozen=True)
class Request:
    path: Path | None  # A file, a folder or a table.
    typed: dict[str, str]  # Given on the command line in place of a path, by the option's name.
    metadata: dict[str, Any]  # The model's.
    scratch: Path


@dataclass(frozen=True)
class Item:
    naming: dict[str, Any]  # The first fields of its row.
    read: Callable[[], dict[str, Any]]  # One row of the model's input. Raises InputError or OSError.


@dataclass(frozen=True)
class Inputs:
    items: Iterable[Item]
    total: int
    at_once: int
    fields: tuple[str, ...]  # Of a row that is answered.


def unreadable(naming: dict[str, Any], error: Exception) -> Item:
    def read() -> dict[str, Any]:
        raise error

    return Item(naming, read)
