"""Rows of answers as JSON Lines, CSV or TSV."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

DELIMITERS = {"csv": ",", "tsv": "\t"}
FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)\s*[=+@-]")


class Writer:
    def __init__(self, format: str, fields: Sequence[str], classes: Sequence[str]) -> None:
        """`classes` is empty unless each one's probability is wanted."""
        self._delimiter = DELIMITERS.get(format)
        self._fields, self._classes = fields, classes

    def header(self) -> bytes:
        names = [*self._fields, *(f"probability_{name}" for name in self._classes), "error"]
        return _encoded(self._table([names]) if self._delimiter else "")

    def lines(self, rows: list[dict[str, Any]]) -> bytes:
        if self._delimiter:
            return _encoded(self._table(list(map(self._as_cells, rows))))
        return _encoded("".join(f"{json.dumps(self._as_object(row), ensure_ascii=False)}\n" for row in rows))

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
        csv.writer(text, delimiter=str(self._delimiter)).writerows(map(_as_text, row) for row in rows)
        return text.getvalue()


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # A file's name need not be Unicode.
