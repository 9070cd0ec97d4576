"""Reads a file that is one JSON document, as SQuAD's is, without holding all of its objects at once.

They would take five times the room of their text, so each paragraph or row goes back to text until its turn.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainshed.errors import InputError
from trainshed.formats.columns import Columns
from trainshed.formats.limits import Limits
from trainshed.formats.rows import Row, read_rows, text_suffix
from trainshed.formats.text import check_text, open_text


@dataclass(frozen=True, slots=True)
class _Packed:
    text: str


def rows_of(path: Path, name: str, columns: Columns, limits: Limits) -> Iterable[Row]:
    """As `read_rows`, but a value or an item of a list may have to be `unpacked`."""
    if text_suffix(path) == ".json":
        # Anything else is in another format, or has a fault that `read_rows` names.
        with suppress(InputError, ValueError, RecursionError):
            check_text(path, name, limits)
            with open_text(path) as file:
                return [Row(json.load(file, strict=False, object_hook=_packed), name)]
    return read_rows(path, name, columns, limits)


def unpacked(value: Any) -> Any:
    return json.loads(value.text) if isinstance(value, _Packed) else value


def _packed(value: dict[str, Any]) -> Any:
    if "context" in value and ("qas" in value or "question" in value):
        return _Packed(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=unpacked))
    return value
