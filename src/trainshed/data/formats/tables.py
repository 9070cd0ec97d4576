"""Reads CSV, JSON, JSON Lines, Parquet and workbooks as rows of named values."""

import csv
import itertools
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.data.formats.limits import DEFAULT_LIMITS, Limits
from trainshed.data.formats.names import Columns, split_called, split_named_in
from trainshed.data.formats.text import COMPRESSED, PARQUET, SQLITE, check_text, kind_of, open_text
from trainshed.errors import InputError, list_some
from trainshed.records import Split

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TEXT_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
SUFFIXES = (
    ".parquet",
    *WORKBOOKS,
    *(text + ending for text in TEXT_SUFFIXES for ending in ("", *COMPRESSED)),
)
# Lists of splits come in these.
LIST_SUFFIXES = (*SUFFIXES, ".txt", ".lst", ".list", ".mat", ".npy", ".npz", ".pkl", ".pickle")
MAX_HEADER_ROW = 21
PARQUET_BATCH_SIZE = 256
# A cell that opens with a quotation mark, and is not quoted as a whole.
QUOTATION = re.compile(r'(?:^|\t)"(?!(?:[^"]|"")*+"(?:\t|$))')


class Row(NamedTuple):
    """One row of a table, and where it stands for messages."""

    value: Any  # From a table, a dictionary. From JSON, whatever stands there.
    where: str
    fault: str = ""  # Why it has no value.
    split: Split | None = None  # What the name of its sheet says.


def is_table(name: str) -> bool:
    """Return whether a file's name is a table's. ~$NAME is Excel's lock beside an open workbook."""
    return name.lower().endswith(SUFFIXES) and not name.rpartition("/")[2].startswith("~$")


def text_suffix(path: Path) -> str:
    """Return .csv for both a.csv and a.CSV.gz."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def read_rows(path: Path, name: str, columns: Columns, limits: Limits = DEFAULT_LIMITS) -> Iterator[Row]:
    """Yield the rows, the faulty ones too. `columns` tells the header from a title above it."""
    if kind_of(path) == PARQUET:
        return _parquet_rows(path, name)
    if path.suffix.lower() in WORKBOOKS:
        return _workbook_rows(path, name, columns)
    if kind_of(path) == SQLITE:
        raise InputError(f"{name} is {SQLITE}. Choose its rows, as in data.query='select * from TABLE'.")
    check_text(path, name, limits)
    with open_text(path) as file:
        start = "".join(line.strip()[:99] for line in itertools.islice(filter(str.strip, file), 3))
    if not start:
        raise InputError(f"{name} is empty.")
    is_json = "json" in text_suffix(path) or re.match(r'(\[\s*)?\{\s*"', start)
    return _json_rows(path, name) if is_json else _csv_rows(path, name, columns)


def read_items(path: Path, name: str, columns: Columns, limits: Limits = DEFAULT_LIMITS) -> Iterator[Row]:
    """Yield rows as `read_rows` does, and unpack JSON that holds them in an array, by split or by column."""
    for row in read_rows(path, name, columns, limits):
        yield from _items_of(row)


def _items_of(row: Row) -> Iterator[Row]:
    first = next(iter(row.value.values()), None) if isinstance(row.value, dict) else None
    if isinstance(row.value, list):
        for number, value in enumerate(row.value, 1):
            yield Row(value, f"{row.where}, item {number:,}", split=row.split)
    elif isinstance(first, list | dict) and all(map(split_called, row.value)):
        for key, value in row.value.items():  # As in {"train": [...], "test": [...]}.
            yield from _items_of(Row(value, f"{row.where}, {key}", split=split_called(key)))
    elif isinstance(first, dict) and all(_is_pandas_column(each, first) for each in row.value.values()):
        for key in first:  # pandas writes one object for each column, by default.
            yield Row({column: cells[key] for column, cells in row.value.items()}, f"{row.where}, row {key}")
    else:
        yield row


def _is_pandas_column(cells: Any, first: dict[str, Any]) -> bool:
    return isinstance(cells, dict) and cells.keys() == first.keys() and "".join(cells).isdecimal()


def _parquet_rows(path: Path, name: str) -> Iterator[Row]:
    import pyarrow.parquet  # Slow to import, and few files need it.

    try:
        with pyarrow.parquet.ParquetFile(path) as table:
            # Hugging Face stores a class as its number, the names beside the table, and no label as -1.
            hub = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            classes = {
                column: {-1: None, **dict(enumerate(feature["names"]))}
                for column, feature in hub.get("info", {}).get("features", {}).items()
                if "names" in feature
            }
            rows = (row for batch in table.iter_batches(PARQUET_BATCH_SIZE) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                for column in classes.keys() & row.keys():
                    if isinstance(row[column], int):
                        row[column] = classes[column].get(row[column], row[column])
                yield Row(row, f"{name}, row {number:,}")
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{name} is a damaged Parquet file: {error}") from None


def _workbook_rows(path: Path, name: str, columns: Columns) -> Iterator[Row]:
    """Yield the rows of the visible sheet that is most like a table, or of those named for splits."""
    import python_calamine as calamine

    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            sheets = {
                sheet.name: _cells_of(book.get_sheet_by_name(sheet.name))
                for sheet in book.sheets_metadata
                if sheet.visible == calamine.SheetVisibleEnum.Visible
            }
    except calamine.CalamineError as error:
        raise InputError(f"{name} is damaged, locked by a password, or not a workbook ({error}).") from None
    texts = {title: rows for title, rows in sheets.items() if rows}
    headers = {
        title: min((_header_penalty(row, columns), n) for n, row in enumerate(rows[:MAX_HEADER_ROW]))
        for title, rows in texts.items()
    }
    titles = [title for title, (score, _) in headers.items() if score == min(headers.values())[0]]
    if len(titles) > 1 and not all(map(split_named_in, titles)):
        raise InputError(
            f"{name} has the sheets {list_some(titles, 10)}, and each could be the table. "
            "Hide all but one, or name them train, val and test."
        )
    if any(map(split_named_in, titles)):  # A split with no labels fits less well, and is a split still.
        titles = list(filter(split_named_in, texts))
    for title in titles:
        where = f"{name}, sheet {title}, row" if len(texts) > 1 else f"{name}, row"
        records = ((f"{where} {n:,}", cells) for n, cells in enumerate(texts[title], 1))
        for row in _under_header(itertools.islice(records, headers[title][1], None)):
            yield row._replace(split=split_named_in(title) if len(texts) > 1 else None)


def _cells_of(sheet: Any) -> list[list[str]]:
    """Return the cells as they are shown: 7.0 as 7, and a merged cell's text in each of its rows."""
    rows = [
        [str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) for cell in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _json_rows(path: Path, name: str) -> Iterator[Row]:
    """Read a value from each line, so that a long file is not held in memory, or else whole documents."""
    decoder = json.JSONDecoder(strict=False)
    is_lines = text_suffix(path) in (".jsonl", ".ndjson")
    try:
        with open_text(path) as file:
            filled = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
            for (number, line), (following, below) in itertools.pairwise(itertools.chain(filled, [(0, "")])):
                where = f"{name}, line {number:,}" if is_lines or following else name
                try:
                    yield Row(decoder.decode(line), where)
                    is_lines = True
                except json.JSONDecodeError as error:
                    if not is_lines or (number == 1 and line.strip() in "[{" and below[:1].isspace()):
                        break
                    yield Row(None, where, f"{where} is not valid JSON: {error.msg.removesuffix(' at')}.")
            else:
                return
        with open_text(path) as file:
            text, end, values = file.read(), 0, []
        while start := re.compile(r"\S").search(text, end):  # jq prints one document after another.
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
        yield Row(values if len(values) > 1 else values[0], name)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno:,}, column {error.colno:,}"
        raise InputError(f"{name} is not valid JSON at {place}: {error.msg.removesuffix(' at')}.") from None
    except (RecursionError, ValueError) as error:  # Python's own limits on depth and on digits.
        raise InputError(f"{name} is nested too deeply, or holds too long a number: {error}") from None


def _csv_rows(path: Path, name: str, columns: Columns) -> Iterator[Row]:
    """Yield the rows, having chosen the delimiter and the line that give the likeliest header."""
    csv.field_size_limit(2**31 - 1)
    with open_text(path) as file:
        top = list(itertools.islice(file, MAX_HEADER_ROW))
        _, above, _, delimiter = min(
            (_header_penalty(cells, columns), number, -len(cells), delimiter)
            for number, line in enumerate(top)
            for delimiter in ",;\t|"
            for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        )
        # Spaces after a delimiter are the cell's own, which offsets count, unless the header has them too.
        dialect = {"delimiter": delimiter, "skipinitialspace": f"{delimiter} " in top[above]}
        if delimiter == "\t" and _is_unquoted(path, above):
            dialect["quoting"] = csv.QUOTE_NONE
        lines = itertools.chain(top[above:], file)
        yield from _under_header(_csv_records(lines, dialect, name, above + 1), delimiter)


def _is_unquoted(path: Path, above: int) -> bool:
    """Return whether each line of a TSV is a whole row, and its quotation marks are just text."""
    with open_text(path) as file:
        lines = filter(str.strip, itertools.islice(file, above, None))
        shapes = {(line.count("\t"), bool(QUOTATION.search(line))) for line in lines}
    return len({tabs for tabs, _ in shapes}) == 1 and any(has_quotation for _, has_quotation in shapes)


def _csv_records(
    lines: Iterator[str], dialect: dict[str, Any], name: str, number: int
) -> Iterator[tuple[str, list[str] | csv.Error]]:
    """Yield each record with its place. After a faulty one, the lines that it swallowed are read again."""
    taken: list[str] = []
    again: deque[str] = deque()
    is_quoted = "quoting" not in dialect

    def remembering() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    while True:
        try:
            for cells in csv.reader(remembering(), strict=True, **dialect):
                if is_quoted and ' "' in taken[0] and any(re.match(' +"', cell) for cell in cells):  # a, "b"
                    cells = next(csv.reader(taken, delimiter=dialect["delimiter"], skipinitialspace=True))
                yield f"{name}, line {number:,}", cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            yield f"{name}, line {number:,}", error
            number += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()


def _under_header(records: Iterable[tuple[str, list[str] | csv.Error]], delimiter: str = "") -> Iterator[Row]:
    """Take the first record as the header, and yield the others as rows under it."""
    first: list[str] = []
    header: list[str] = []
    for where, cells in records:
        if isinstance(cells, csv.Error):
            fault = f'{where} has a quotation mark out of place ({cells}). In a quoted cell, write " twice.'
            if not header:
                raise InputError(fault)
            yield Row(None, where, fault)
        elif not header:
            first = cells  # Two columns of one name are told apart by spaces, so that neither is lost.
            header = [cell + " " * cells[:place].count(cell) for place, cell in enumerate(cells)]
        elif len(cells) > len(header) and "".join(cells[len(header) :]).strip():
            counts = f"{where} has {len(cells)} cells and the header has {len(header)}."
            yield Row(None, where, f"{counts} Put quotation marks around text that holds {delimiter!r}.")
        elif any(map(str.strip, cells)) and cells != first:  # Joined files repeat their header.
            yield Row(dict(zip(header, cells, strict=False)), where)


def _header_penalty(cells: list[str], columns: Columns) -> tuple[bool, int]:
    """Rank a row as the header, lowest first: it has a cell for each required column, and names most."""
    filled = list(filter(str.strip, cells))
    unnamed = sum(not columns.fitting(role, filled) for role in columns.required)
    return len(filled) < len(columns.required), unnamed
