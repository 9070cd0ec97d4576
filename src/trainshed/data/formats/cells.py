"""Reads a table file into a DataFrame of cells, whose types cell_types.py then finds."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow

from trainshed.data.formats.cell_types import CELLS, holds_dates, with_one_decimal_mark
from trainshed.data.formats.limits import DEFAULT_LIMITS, Limits
from trainshed.data.formats.names import Columns
from trainshed.data.formats.tables import Row, read_items
from trainshed.data.formats.text import PARQUET, kind_of
from trainshed.errors import InputError
from trainshed.events import warn
from trainshed.serving.columns import as_text

FAULT, SHEET_SPLIT = "\0fault", "\0split"  # Columns that `read_cells` adds where it has something to say.
CHUNK_ROWS = 8192  # Python's own strings take several times the memory, so few exist at once.
ROW_NUMBERS = re.compile(r"|Unnamed: \d+")  # The column that pandas and R write first.
TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt(ergebnis)?):?")


def read_cells(path: Path, name: str, a_column: str, limits: Limits = DEFAULT_LIMITS) -> pd.DataFrame:
    """Return a file's cells as it has them, indexed by each row's place. `a_column` marks the header."""
    if kind_of(path) == PARQUET:
        return _read_parquet(path, name)
    rows = read_items(path, name, Columns({"any": ()}, ["any"], {"any": a_column}), limits)
    chunks = list(map(_as_frame, iter(lambda: list(itertools.islice(rows, CHUNK_ROWS)), [])))
    if not chunks:
        raise InputError(f"{name} has no rows.")
    table = _stacked(chunks)
    del chunks
    for heading in table.columns[table.dtypes == CELLS]:  # In pieces, a column takes twice the memory.
        table[heading] = pd.array(table[heading].array.__arrow_array__().combine_chunks(), CELLS)
        pyarrow.default_memory_pool().release_unused()
    table = table.rename(columns=str.strip)
    table = table.loc[:, [not ROW_NUMBERS.fullmatch(column) for column in table]]
    if len(twice := table.columns[table.columns.duplicated()]):
        raise InputError(f"{name} has two columns called {twice[0]}. Rename one.")
    return _without_total(table)


def join_cells(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Put several files' cells below each other, to be typed together. Each may have its own decimal mark."""
    return _stacked(with_one_decimal_mark(tables))


def _read_parquet(path: Path, name: str) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{name} is a damaged Parquet file: {error}") from None
    table = table.reset_index(drop=not any(table.index.names)).rename(columns=str)
    for heading, column in table.items():
        kind = pd.api.types.infer_dtype(column)
        if kind == "decimal":
            table[heading] = column.astype("float64")
        elif kind == "date":
            table[heading] = column.astype("datetime64[us]")
        elif kind == "string" and holds_dates(column):
            table[heading] = column.astype(CELLS)
    return table.set_axis([f"{name}, row {n:,}" for n in range(1, len(table) + 1)])


def _stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """A column whose parts differ in type becomes cells again."""
    table = pd.concat(tables)
    for name, column in table.items():
        if column.dtype == object and len({str(each[name].dtype) for each in tables if name in each}) > 1:
            table[name] = _as_cells(column)
    return table


def _as_frame(rows: Sequence[Row]) -> pd.DataFrame:
    records = [
        (row.value if isinstance(row.value, dict) else {FAULT: row.fault or f"{row.where} is no row."})
        | ({SHEET_SPLIT: row.split} if row.split else {})
        for row in rows
    ]
    table = pd.DataFrame(records, [row.where for row in rows], dtype=object)
    return pd.DataFrame({name: _as_cells(column).array for name, column in table.items()}, table.index)


def _as_cells(column: pd.Series) -> pd.Series:
    """Return single values as text, to be typed together. A column of lists or bytes stays as it is."""
    if pd.api.types.infer_dtype(column) != "string":
        if not set(map(type, column.dropna())) <= {str, int, float, bool, pd.Timestamp}:
            return column
        column = column.map(as_text, na_action="ignore").astype(object)
    try:
        texts = column.astype(CELLS).str.strip()
    except UnicodeError as error:
        raise InputError(f"The column {column.name} has broken Unicode: {error.args[1]!r:.60}.") from None
    return texts.mask(texts == "")


def _without_total(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out a last row that begins with Total, unless that is one of its column's values."""
    name, first = next(iter(table.iloc[-1].dropna().items()), (None, None))
    if not (isinstance(first, str) and TOTAL.fullmatch(first) and table[name].isin([first]).sum() == 1):
        return table
    warn(f"{table.index[-1]} begins with {first}, so it is taken for a row of totals and left out.")
    return table.iloc[:-1]
