"""Reads the sources into one typed table, or calls a problem's `read`, and finds any given splits."""

import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from trainshed.data.formats.cell_types import CELLS, NO_NUMBER, with_types
from trainshed.data.formats.cells import FAULT, SHEET_SPLIT, join_cells, read_cells
from trainshed.data.formats.names import SPLIT_COLUMNS, Columns, read_splits, split_named_in
from trainshed.data.formats.tables import is_table
from trainshed.data.settings import Role
from trainshed.data.sources.fetch import Files
from trainshed.data.splits import report_source
from trainshed.errors import InputError, list_some, suggest
from trainshed.events import warn
from trainshed.problems.defaults.settings import Data
from trainshed.problems.defaults.times import recent_rows
from trainshed.problems.problem import EXAMPLES
from trainshed.records import Split
from trainshed.serving.columns import as_text

FILE_SPLIT, ROLE = "\0file", "\0role"


def read_table(files: dict[Role, Files], data: Data, read: Callable[[Path], Any] | None) -> pd.DataFrame:
    """Return the rows that have a target and are recent enough, those of data.source first."""
    parts = [_read_with(read, each, data) if read else _read_tables(each, data) for each in files.values()]
    table = _joined([part.assign(**{ROLE: role}) for role, part in zip(files, parts, strict=True)], data)
    del parts
    # First, so that a footer or a row of units does not make a column of numbers text.
    table = _with_targets(table, data)
    if not read:  # Again, since `?` means an empty cell only among numbers.
        table = _with_targets(with_types(table, data.day_first), data)
    elif data.time and table[data.time].dtype.kind == "O":
        table[data.time] = with_types(table[[data.time]].astype(CELLS), data.day_first)[data.time]
    return recent_rows(table, data.time, data.window) if data.time else table


def as_frame(returned: Any) -> pd.DataFrame:
    """Check what a problem's `read` returned, and name its rows."""
    if not isinstance(returned, pd.DataFrame):
        raise InputError(
            f"`read` returns {type(returned).__name__}, and should return a DataFrame with a row for each "
            f"example:\n\n{EXAMPLES['read']}"
        )
    table = returned.reset_index(drop=not any(returned.index.names)).rename(columns=str)
    if not len(table) or not table.columns.is_unique:
        raise InputError("`read` should return some rows, and give each column a name of its own.")
    return table.set_axis([f"row {number:,}" for number in range(1, len(table) + 1)])


def given_splits(
    table: pd.DataFrame, data: Data, files: dict[Role, Files]
) -> tuple[list[Split | None], list[str]]:
    """Return the split that each row's column, sheet or file gives it, and the columns that give any."""
    columns = Columns({"split": SPLIT_COLUMNS}, [], data.columns, ["split"])
    # Only by its name: a feature may well be called is_valid, or hold the word test.
    named = [name for name in columns.fitting("split", table) if name not in data.targets]
    if data.columns.get("split") and not named:
        raise columns.missing("split", [name for name in table if not name.startswith("\0")], "data.source")
    cells = {name: ["" if pd.isna(cell) else as_text(cell) for cell in table[name]] for name in named}
    splits, used = read_splits(cells, columns, "data.source", table.index)
    for by_name in (table[name] for name in (SHEET_SPLIT, FILE_SPLIT) if name in table):
        splits = [
            own or (other if pd.notna(other) else None) for own, other in zip(splits, by_name, strict=True)
        ]
    width = sum(not name.startswith("\0") for name in table)
    for role, found in files.items():
        own = [split for split, of in zip(splits, table[ROLE], strict=True) if of == role]
        by = f"the column {list_some(used)}" if used else "name"
        report_source(found.setting, f"{len(own):,} rows of {width:,} columns", own, by)
    return splits, used


def _read_with(read: Callable[[Path], Any], files: Files, data: Data) -> pd.DataFrame:
    """Give `read` the source's one file, or else its folder."""
    locations = data.locations()["source" if files.setting == "data.source" else "test_source"]
    is_one_file = len(files.digests) == 1 and not locations[0].is_folder
    return as_frame(read(files.root / next(iter(files.digests)) if is_one_file else files.root))


def _read_tables(files: Files, data: Data) -> pd.DataFrame:
    names = list(files.digests) if len(files.digests) == 1 else list(filter(is_table, files.digests))
    if not names:
        raise InputError(
            f"{files.origin} holds no table, only {list_some(files.digests) or 'nothing'}. Give CSV, "
            f"Parquet, JSON or a workbook, or add a function that reads your files:\n\n{EXAMPLES['read']}"
        )
    shared = len(posixpath.commonpath(names))  # A folder that holds all the files names no split.
    tables = [
        read_cells(files.root / name, name, data.targets[0], data.limits).assign(
            **{FILE_SPLIT: split_named_in(name[shared:])}
        )
        for name in names
    ]
    return _joined(tables, data)


def _joined(tables: list[pd.DataFrame], data: Data) -> pd.DataFrame:
    """Join tables that have the same columns, among them all that the settings name."""
    named: dict[str, Any] = {
        "data.target": data.targets,
        "data.group_by": [data.group_by],
        "data.time": [data.time],
    }
    headers = [[name for name in table if not name.startswith("\0")] for table in tables]
    for table, header in zip(tables, headers, strict=True):
        if FAULT in table:
            raise InputError(table[FAULT].dropna().iloc[0])
        where = table.index[0].rpartition(", ")[0] or "What `read` returns"
        for key, names in named.items():
            if missing := [name for name in names if name and name not in header]:
                alike = Columns.called(missing[0], header)
                hint = f"Did you mean {alike[0]}?" if alike else suggest(missing[0], header[:40])
                raise InputError(f"{where} has no column {missing[0]}, which {key} names. {hint}")
        if odd := sorted({*header}.symmetric_difference(headers[0]).difference(data.ignore)):
            raise InputError(
                f"{where} has other columns than the first table: only one of them has {list_some(odd)}. "
                "Give tables with the same columns, or list those in data.ignore."
            )
    return join_cells(tables)


def _with_targets(table: pd.DataFrame, data: Data) -> pd.DataFrame:
    if unknown := [name for name in data.ignore if name not in table]:
        header = [name for name in table if not name.startswith("\0")]
        raise InputError(f"data.ignore names {unknown[0]}, which is no column. {suggest(unknown[0], header)}")
    texts = table[data.targets].astype("string").apply(lambda column: column.str.strip())
    is_empty = (texts.isna() | texts.isin([*{"", *NO_NUMBER} - {"None"}])).any(axis=1).to_numpy(bool)
    if is_empty.all():
        raise InputError(f"No row has a value for data.target={data.target}.")
    if is_empty.any():
        rows = list_some(table.index[is_empty], separator="; ")
        warn(f"{is_empty.sum():,} row(s) have no target, and are left out: {rows}.")
    return table[~is_empty] if is_empty.any() else table
