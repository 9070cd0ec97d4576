"""Rows of answers as JSON Lines, CSV or TSV."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from trainshed.artifacts import UNPRINTABLE, printable

DELIMITERS = {"csv": ",", "tsv": "\t"}
FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)\s*[=+@\uff1d\uff0b\uff20\uff0d-]")  # Full-width ones too.


class Writer:
    def __init__(
        self, format: str, fields: Sequence[str], classes: Sequence[str], to_a_terminal: bool = False
    ) -> None:
        """`classes` is empty unless each one's probability is wanted."""
        self._delimiter = DELIMITERS.get(format)
        self._fields, self._classes = fields, classes
        self._to_a_terminal = to_a_terminal

    def header(self) -> bytes:
        names = [*self._fields, *(f"probability_{name}" for name in self._classes), "error"]
        return _encoded(self._table([names]) if self._delimiter else "")

    def lines(self, rows: list[dict[str, Any]]) -> bytes:
        if self._delimiter:
            return _encoded(self._table(list(map(self._as_cells, rows))))
        return _encoded("".join(f"{_as_json(self._as_object(row))}\n" for row in rows))

    def _as_object(self, row: dict[str, Any]) -> dict[str, Any]:
        shown = {name: row[name] for name in (*self._fields, "error") if name in row}
        if self._classes and "probabilities" in row:
            shown["probabilities"] = dict(zip(self._classes, row["probabilities"], strict=True))
        return shown

    def _as_cells(self, row: dict[str, Any]) -> list[Any]:
        each = row.get("probabilities", [None] * len(self._classes)) if self._classes else []
        return [*map(row.get, self._fields), *each, row.get("error")]

    def _table(self, rows: list[list[Any]]) -> str:
        text = io.StringIO()
        csv.writer(text, delimiter=str(self._delimiter)).writerows(map(self._as_text, row) for row in rows)
        return text.getvalue()

    def _as_text(self, cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        text = f"'{cell}" if FORMULA.match(cell) else cell  # A spreadsheet would run it.
        return printable(text) if self._to_a_terminal else text


def _as_json(row: dict[str, Any]) -> str:
    """JSON itself lets through some controls, and characters that readers take for the end of a line."""
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(row, ensure_ascii=False))


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # A file's name need not be Unicode.
