"""Reads CSV, JSON, JSON Lines and Parquet as rows of named values. The content tells which it is."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from trainshed.errors import InputError, some_of
from trainshed.formats.text import read_text

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
DELIMITERS = ",;\t|"
MOST_ROWS_ABOVE_HEADER = 20
SPACE = re.compile(r"\s*")
REST_OF_LINE = re.compile(".*")


@dataclass(frozen=True)
class Columns:
    required: Sequence[str]
    optional: Sequence[str]
    also_called: Mapping[str, str]
    one_of: Sequence[str] = ()  # Among the optional ones.

    def standard(self, name: str) -> str:
        plain = re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()
        return self.also_called.get(plain, plain)

    def pick(self, given: Mapping[str, Any], where: str) -> dict[str, Any]:
        known = self.known_among(list(given), where)
        return {name: given[as_given] for name, as_given in known.items()}

    def known_among(self, names: Sequence[str], where: str) -> dict[str, str]:
        wanted = {*self.required, *self.optional}
        known = [(standard, name) for name in names if (standard := self.standard(name)) in wanted]
        for repeated, count in Counter(standard for standard, _ in known).items():
            if count > 1:
                both = " and ".join(name for standard, name in known if standard == repeated)
                raise InputError(f"{where} has {both}, and each could be the {repeated}. Keep one.")
        return dict(known)


@dataclass(frozen=True)
class Row:
    value: Any  # From a table, a dictionary. From JSON, whatever stands there.
    where: str
    fault: str = ""  # Why it has no value.


def read_rows(path: Path, name: str, columns: Columns, keep_faulty: bool = False) -> Iterator[Row]:
    for row in _rows(path, name, columns):
        if row.fault and not keep_faulty:
            raise InputError(row.fault)
        yield row


def _rows(path: Path, name: str, columns: Columns) -> Iterator[Row]:
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet:
        return _parquet_rows(path, name)
    text = read_text(path, name)
    if not text.strip():
        raise InputError(f"{name} is empty.")
    is_json = "json" in path.suffix.lower() or re.match(r'\s*(\[\s*)?\{\s*"', text)
    is_lines = path.suffix.lower() in (".jsonl", ".ndjson")
    return _json_rows(text, name, is_lines) if is_json else _csv_rows(text, name, columns)


def _parquet_rows(path: Path, name: str) -> Iterator[Row]:
    try:
        rows = pyarrow.parquet.read_table(path).to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is a damaged Parquet file: {error}") from None
    return (Row(row, f"{name}, row {number:,}") for number, row in enumerate(rows, 1))


def _json_rows(text: str, name: str, is_lines: bool) -> Iterator[Row]:
    """One value after another, so a file of one document and a file of lines are read alike."""
    decoder, end, line = json.JSONDecoder(strict=False), 0, 1
    while (start := SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", end, start)
        where = f"{name}, line {line:,}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at")
            fault = f"{name} is not valid JSON at line {error.lineno:,}, column {error.colno:,}: {cause}."
            if not is_lines:
                raise InputError(fault) from None
            end = REST_OF_LINE.match(text, start).end()  # type: ignore[union-attr]
            yield Row(
                None, where, fault if error.lineno == line else f"{where} is not valid JSON: it ends early."
            )
            continue
        yield Row(value, name if line == 1 and SPACE.fullmatch(text, end) else where)
        is_lines = not (breaks := text.count("\n", start, end))
        line += breaks


def _csv_rows(text: str, name: str, columns: Columns) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    lines = io.StringIO(text).readlines()
    delimiter, at = _find_header(lines[: MOST_ROWS_ABOVE_HEADER + 1], name, columns)
    header: list[str] = []
    while at < len(lines):
        where = f"{name}, line {at + 1:,}"
        # A reader for each row, so that the lines which an open quotation swallowed are read again.
        rest = map(lines.__getitem__, range(at, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error as error:
            fault = (
                f'{where} has a quotation mark out of place ({error}). Inside a quoted cell, write " twice.'
            )
            if not header:
                raise InputError(fault) from None
            yield Row(None, where, fault)
            at += 1
            continue
        at += reader.line_num
        if not header:
            header = cells
            columns.known_among(header, name)
        elif "".join(cells[len(header) :]).strip():
            counts = f"{where} has {len(cells)} cells and the header has {len(header)}."
            yield Row(None, where, f"{counts} Put quotation marks around text that holds {delimiter!r}.")
        elif "".join(cells).strip() and cells != header:  # Joined files repeat their header.
            yield Row(dict(zip(header, cells, strict=False)), where)


def _find_header(lines: list[str], name: str, columns: Columns) -> tuple[str, int]:
    """The first line that names the required columns, and the delimiter with which it does."""
    tries = [
        (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)), delimiter, number)
        for number, line in enumerate(lines)
        for delimiter in DELIMITERS
    ]

    def missing(cells: list[str]) -> list[str]:
        found = set(map(columns.standard, cells))
        needed = [*columns.required, *(columns.one_of[:1] if found.isdisjoint(columns.one_of) else ())]
        return [column for column in needed if column not in found]

    cells, delimiter, number = min(tries, key=lambda each: (len(missing(each[0])), each[2], -len(each[0])))
    if missing(cells):
        raise InputError(
            f"{name} has no column named {' or '.join(missing(cells))}. "
            f"Line {number + 1} has: {some_of((cell[:30] for cell in cells), 8) or 'nothing'}."
        )
    return delimiter, number
