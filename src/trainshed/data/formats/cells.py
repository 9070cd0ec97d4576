"""Reads a table file into a DataFrame, and finds which of its columns of text are numbers."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from trainshed.data.formats.label_columns import NO_VALUE
from trainshed.data.formats.limits import DEFAULT_LIMITS, Limits
from trainshed.data.formats.names import Columns
from trainshed.data.formats.tables import read_items
from trainshed.data.formats.text import PARQUET, kind_of
from trainshed.errors import InputError
from trainshed.events import warn
from trainshed.serving.columns import as_text

FAULT, SHEET_SPLIT = "\0fault", "\0split"  # Columns that `read_cells` adds where it has something to say.
ROW_NUMBERS = re.compile(r"|Unnamed: \d+")  # The column that pandas and R write first.
NO_NUMBER = {*NO_VALUE, "n/a", "None", "<NA>", "#DIV/0!", "#VALUE!"}
MIN_NUMERIC_FRACTION = 0.9  # A column of text with more numbers than this gets a warning.


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    # Leading zeros make a code, such as a postcode, and so do more digits than an integer holds.
    whole = rf"(?:0|[1-9]\d{{0,17}}|[1-9]\d{{0,2}}(?:[{thousands}' \u00a0\u202f\u2019]\d{{3}})+)"
    return re.compile(
        rf"[-+\u2212]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?|[iI]nf)", re.A
    )


NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # By the decimal mark.


def read_cells(path: Path, name: str, a_column: str, limits: Limits = DEFAULT_LIMITS) -> pd.DataFrame:
    """Return a file's cells as it has them, indexed by each row's place. `a_column` marks the header."""
    if kind_of(path) == PARQUET:
        try:
            table = pd.read_parquet(path)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise InputError(f"{name} is a damaged Parquet file: {error}") from None
        table = table.reset_index(drop=not any(table.index.names))
        return table.rename(columns=str).set_axis([f"{name}, row {n:,}" for n in range(1, len(table) + 1)])
    cells: dict[str, list[Any]] = {}
    places: list[str] = []
    for row in read_items(path, name, Columns({"any": ()}, ["any"], {"any": a_column}), limits):
        values = row.value if isinstance(row.value, dict) else {FAULT: row.fault or f"{row.where} is no row."}
        for column, cell in (values | {SHEET_SPLIT: row.split} if row.split else values).items():
            filled = cells.setdefault(column, [])
            filled += [None] * (len(places) - len(filled))
            filled.append(cell)
        places.append(row.where)
    if not places:
        raise InputError(f"{name} has no rows.")
    columns: dict[str, pd.Series] = {}
    for heading, filled in cells.items():
        if ROW_NUMBERS.fullmatch(column := heading.strip()):
            continue
        if column in columns:
            raise InputError(f"{name} has two columns called {column}. Rename one.")
        columns[column] = pd.Series(filled + [None] * (len(places) - len(filled)), dtype=object)
    return pd.DataFrame(columns, pd.RangeIndex(len(places))).set_axis(places)


def with_types(table: pd.DataFrame, numbers: Collection[str] | None = None) -> pd.DataFrame:
    """Turn columns of cells into numbers, booleans or text, as a spreadsheet in any language means them.

    Given `numbers`, only those columns are parsed, and a cell that is no number stays as it is.
    """
    texts = {name: _texts(table[name]) for name in table if _holds_cells(table[name])}
    distinct = {name: set(column.dropna()) - NO_NUMBER for name, column in texts.items()}
    if numbers is not None:
        distinct = {
            name: {text for text in distinct[name] if any(each.fullmatch(text) for each in NUMBERS.values())}
            for name in distinct.keys() & numbers
        }
    marks = {
        name: [mark for mark, pattern in NUMBERS.items() if all(map(pattern.fullmatch, values))]
        for name, values in distinct.items()
    }
    certain = {fitting[0] for fitting in marks.values() if len(fitting) == 1}
    typed = {}
    for name, column in texts.items():
        if marks.get(name):
            typed[name] = _parse(column, distinct[name], _decimal_mark(column, marks[name], certain))
        elif {text.lower() for text in distinct.get(name, [""])} <= {"true", "false"}:
            truth = column.str.lower().map({"true": True, "false": False})
            typed[name] = truth.astype(bool if truth.notna().all() else "float64")
        else:
            typed[name] = column
            _warn_of_stray_text(column, distinct.get(name, set()))
    return pd.DataFrame({name: typed.get(name, table[name]).array for name in table}, table.index)


def _holds_cells(column: pd.Series) -> bool:
    kinds = set(map(type, column.dropna())) if column.dtype == object else {object}
    return kinds <= {str, int, float, bool} and not str(column.name).startswith("\0")


def _texts(column: pd.Series) -> pd.Series:
    stripped = column.map(lambda cell: as_text(cell).strip() or None, na_action="ignore")
    return stripped.astype(pd.Series([""]).dtype)


def _decimal_mark(column: pd.Series, fitting: list[str], certain: set[str]) -> str:
    """Choose for a column such as 1,250, which could be either, by the table's other columns."""
    if len(fitting) == 1 or len(certain) == 1:
        return fitting[0] if len(fitting) == 1 else next(iter(certain))
    if len(unclear := column[column.str.contains(",", na=False)]):
        raise InputError(
            f"{unclear.index[0]} has {unclear.iloc[0]} in the column {column.name}, and nothing shows "
            "whether that comma is a decimal mark or separates thousands. Save the file with no thousands "
            "separators and with decimal points."
        )
    return "."


def _parse(column: pd.Series, texts: set[str], mark: str) -> pd.Series:
    values: dict[str, float] = dict.fromkeys(NO_NUMBER, np.nan)
    for text in texts:
        plain = re.sub(rf"[^\w+\-{mark}]", "", text.replace("\u2212", "-")).replace(",", ".")
        whole = re.fullmatch(r"([-+]?\d+)(\.0*)?", plain)  # An export may write 3 as 3.0.
        values[text] = int(whole[1]) if whole else float(plain)
    parsed = column.astype(object).map(lambda text: values.get(text, text), na_action="ignore")
    return parsed.infer_objects() if parsed.notna().any() else parsed.astype("float64")


def _warn_of_stray_text(column: pd.Series, texts: set[str]) -> None:
    others = {text for text in texts if not re.fullmatch(r"[-+]?[\d.,]*\d", text)}
    stray = column[column.isin(others)]
    if 0 < len(stray) < (1 - MIN_NUMERIC_FRACTION) * column.count():
        warn(
            f"The column {column.name} is read as text, since {len(stray):,} of its cells are no numbers. "
            f"The first is {stray.iloc[0]!r:.40}, at {stray.index[0]}."
        )
