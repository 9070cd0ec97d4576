"""Reads CSV, JSON, JSON Lines and Parquet as rows of named values. The content tells which it is."""

import csv
import itertools
import json
import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from trainshed.errors import InputError, some_of
from trainshed.formats.text import open_text

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")  # Known only to be refused.
DELIMITERS = ",;\t|"
MOST_ROWS_ABOVE_HEADER = 20
PARQUET_ROWS_AT_ONCE = 1024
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


def read_items(path: Path, name: str, columns: Columns, keep_faulty: bool = False) -> Iterator[Row]:
    """As `read_rows`, but a JSON file may hold its rows in one array."""
    for row in read_rows(path, name, columns, keep_faulty):
        yield from _items_of(row)


def _items_of(row: Row) -> Iterator[Row]:
    if not isinstance(row.value, list):
        yield row
        return
    for number, value in enumerate(row.value, 1):
        yield from _items_of(Row(value, f"{row.where}, item {number:,}"))


def _rows(path: Path, name: str, columns: Columns) -> Iterator[Row]:
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet:
        yield from _parquet_rows(path, name)
        return
    with open_text(path, name) as file:
        start = "".join(line.strip()[:99] for line in itertools.islice(filter(str.strip, file), 3))
        if not start:
            raise InputError(f"{name} is empty.")
        file.seek(0)
        is_json = "json" in path.suffix.lower() or re.match(r'(\[\s*)?\{\s*"', start)
        is_lines = path.suffix.lower() in (".jsonl", ".ndjson")
        try:
            yield from _json_rows(file, name, is_lines) if is_json else _csv_rows(file, name, columns)
        except (RecursionError, ValueError) as error:  # Python's own limits on depth and on digits.
            raise InputError(f"{name} is nested too deeply, or holds too long a number: {error}") from None


def _parquet_rows(path: Path, name: str) -> Iterator[Row]:
    import pyarrow.parquet  # Slow to import, and few files need it.

    try:
        with pyarrow.parquet.ParquetFile(path) as table:
            rows = (row for batch in table.iter_batches(PARQUET_ROWS_AT_ONCE) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield Row(row, f"{name}, row {number:,}")
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{name} is a damaged Parquet file: {error}") from None


def _json_rows(file: TextIO, name: str, is_lines: bool) -> Iterator[Row]:
    """Line by line for as long as each holds one value, so that a long file is not held in memory."""
    decoder = json.JSONDecoder(strict=False)
    filled = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
    for this, following in itertools.pairwise(itertools.chain(filled, [(0, "")])):
        number, line = this
        try:
            value = decoder.decode(line)
        except json.JSONDecodeError:
            file.seek(0)
            deque(itertools.islice(file, number - 1), maxlen=0)
            yield from _json_values("\n" * (number - 1) + file.read(), name, is_lines)
            return
        yield Row(value, name if number == 1 and not following[0] else f"{name}, line {number:,}")
        is_lines = True


def _json_values(text: str, name: str, is_lines: bool) -> Iterator[Row]:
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


def _csv_rows(file: TextIO, name: str, columns: Columns) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    held = deque(itertools.islice(file, MOST_ROWS_ABOVE_HEADER + 1))  # From the row's first line on.
    delimiter, above = _find_header(list(held), name, columns)
    header: list[str] = []
    at = 0

    def rest() -> Iterator[str]:
        yield from held
        for line in file:
            held.append(line)
            yield line

    def advance(lines: int) -> None:
        nonlocal at
        at += lines
        for _ in range(lines):
            held.popleft()
        if not held:
            held.extend(itertools.islice(file, 1))

    advance(above)
    is_spaced = f"{delimiter} " in held[0]
    while held:
        where = f"{name}, line {at + 1:,}"
        # Spaces after a delimiter are the cell's own, which offsets count, unless they were typed for looks.
        for_looks = is_spaced or bool(re.search(rf'(^|{re.escape(delimiter)}) +"', held[0]))
        # A reader for each row, so that the lines which an open quotation swallowed are read again.
        reader = csv.reader(rest(), delimiter=delimiter, skipinitialspace=for_looks, strict=True)
        try:
            cells = next(reader)
        except csv.Error as error:
            fault = (
                f'{where} has a quotation mark out of place ({error}). Inside a quoted cell, write " twice.'
            )
            if not header:
                raise InputError(fault) from None
            yield Row(None, where, fault)
            advance(1)
            continue
        advance(reader.line_num)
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
