"""Reads a table file into a DataFrame, and finds which of its columns of text are numbers or dates."""

import itertools
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import NDArray

from trainshed.data.formats.label_columns import NO_VALUE
from trainshed.data.formats.limits import DEFAULT_LIMITS, Limits
from trainshed.data.formats.names import Columns
from trainshed.data.formats.tables import Row, read_items
from trainshed.data.formats.text import PARQUET, kind_of
from trainshed.errors import InputError
from trainshed.events import warn
from trainshed.serving.columns import TEXT, as_text
from trainshed.serving.dates import UnclearDate, is_date, parse_dates

FAULT, SHEET_SPLIT = "\0fault", "\0split"  # Columns that `read_cells` adds where it has something to say.
CELLS = pd.ArrowDtype(pyarrow.large_string())  # Marks the columns whose type is yet to be found.
CHUNK_ROWS = 8192  # Python's own strings take several times the memory, so few exist at once.
ROW_NUMBERS = re.compile(r"|Unnamed: \d+")  # The column that pandas and R write first.
TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt(ergebnis)?):?")
NO_NUMBER = {*NO_VALUE, "n/a", "None", "<NA>", "#DIV/0!", "#VALUE!"}
PLACEHOLDERS = {
    *NO_NUMBER,
    "?",
    "-",
    "\u2013",
    "\u2014",
    ".",
    "NaT",
}  # Among numbers or dates, these are gaps.
MIN_NUMERIC_FRACTION = 0.9  # A column of text with more numbers than this gets a warning.
SPACES = " \u00a0\u202f"
UNIT = f"[{SPACES}]?([$€£¥₹%]|USD|EUR|GBP|CHF)[{SPACES}]?"  # As a spreadsheet's formats show amounts.


def _number_pattern(decimal: str, thousands: str) -> str:
    # Leading zeros make a code, such as a postcode, and so do more digits than an integer holds.
    whole = rf"(?:0|[1-9]\d{{0,17}}|[1-9]\d{{0,2}}(?:[{thousands}'{SPACES}" + "\u2019]" + r"\d{3})+)"
    return rf"[-+]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?|[iI]nf)"


NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # By the decimal mark.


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
    marks = [_marks_by_column(table) if len(tables) > 1 else {} for table in tables]
    if len(set().union(*map(_certain, marks))) > 1:
        tables = [
            table.assign(**{name: _numbers(table[name], ",").array for name in own if "," in own[name]})
            if _certain(own) == {","}
            else table
            for table, own in zip(tables, marks, strict=True)
        ]
    return _stacked(tables)


def with_types(
    table: pd.DataFrame,
    day_first: bool | None = None,
    numbers: Collection[str] | None = None,
    dates: Collection[str] | None = None,
) -> pd.DataFrame:
    """Turn columns of cells into numbers, dates, booleans or text, as a spreadsheet in any language means.

    Given `numbers` and `dates`, only those columns are parsed, and a cell that is unfit stays as it is.
    """
    cells = {name: table[name] for name in table if table[name].dtype == CELLS and not name.startswith("\0")}
    marks = _marks_by_column(table, numbers)
    certain = _certain(marks)
    typed = {}
    for name, column in cells.items():
        if marks.get(name):
            typed[name] = _numbers(column, _decimal_mark(column, marks[name], certain))
        elif name in dates if dates is not None else _holds_dates(column):
            typed[name] = _dates(column, day_first, is_strict=dates is None)
        elif name in marks and _filled(column).str.lower().isin(["true", "false"]).all():
            truth = column.str.lower().map({"true": True, "false": False})
            typed[name] = truth.astype(bool if truth.notna().all() else "float64")
        else:
            typed[name] = column.astype(TEXT)
            if numbers is None:
                has_digits = column.str.fullmatch(r"[-+]?[\d.,]*\d", na=False).to_numpy(bool)
                _warn_of_stray_text(column, ~has_digits, "numbers")
    return pd.DataFrame({name: typed.get(name, table[name]).array for name in table}, table.index)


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
        elif kind == "string" and _holds_dates(column):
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


def _filled(column: pd.Series) -> pd.Series:
    distinct = column.drop_duplicates().dropna()
    return distinct[~distinct.isin(list(PLACEHOLDERS))]


def _bare(texts: pd.Series) -> pd.Series:
    """Take off any unit, and write each minus as `-`, an accountant's brackets too."""
    bare = texts.str.replace(UNIT, "", regex=True).str.replace("\u2212", "-")
    return bare.str.replace(r"^\((.+)\)$", r"-\1", regex=True)


def _marks_by_column(table: pd.DataFrame, numbers: Collection[str] | None = None) -> dict[str, list[str]]:
    return {
        name: _fitting_marks(column, is_strict=numbers is None)
        for name, column in table.items()
        if column.dtype == CELLS and not name.startswith("\0") and (numbers is None or name in numbers)
    }


def _certain(marks: dict[str, list[str]]) -> set[str]:
    return {fitting[0] for fitting in marks.values() if len(fitting) == 1}


def _fitting_marks(column: pd.Series, is_strict: bool) -> list[str]:
    """Return the decimal marks with which the column's cells are numbers."""
    filled = _filled(column)
    bare = _bare(filled)
    fits = {mark: bare.str.fullmatch(pattern).to_numpy(bool) for mark, pattern in NUMBERS.items()}
    counted = np.ones(len(bare), bool) if is_strict else fits["."] | fits[","]
    marks = [mark for mark, fit in fits.items() if fit[counted].all()]
    if not marks and (fits["."] | fits[","])[counted].all():
        point, comma = (filled[counted & ~fits[other]].iloc[0] for other in ",.")
        raise InputError(f"The column {column.name} has both {point} and {comma}. Use one decimal mark.")
    with_unit = filled[filled.str.contains(UNIT.replace("(", "(?:")).to_numpy(bool) & counted]
    if marks and len(units := with_unit.str.replace(f"^.*?{UNIT}.*$", r"\1", regex=True).unique()) > 1:
        raise InputError(f"The column {column.name} has amounts in {units[0]} and in {units[1]}. Use one.")
    return marks


def _decimal_mark(column: pd.Series, fitting: list[str], certain: set[str]) -> str:
    """Choose for a column such as 1,250, which could be either, by the table's other columns."""
    if len(fitting) == 1 or len(certain) == 1:
        return fitting[0] if len(fitting) == 1 else next(iter(certain))
    if len(unclear := column[column.str.contains(r"\d,\d", na=False)]):
        raise InputError(
            f"{unclear.index[0]} has {unclear.iloc[0]} in the column {column.name}, and nothing shows "
            "whether that comma is a decimal mark or separates thousands. Save the file with no thousands "
            "separators and with decimal points."
        )
    return "."


def _numbers(column: pd.Series, mark: str) -> pd.Series:
    codes, distinct = pd.factorize(column.mask(column.isin(list(PLACEHOLDERS))))
    texts = pd.Series(distinct)
    bare = _bare(texts)
    is_number = bare.str.fullmatch(NUMBERS[mark]).to_numpy(bool)
    plain = bare.str.replace(rf"^\+|[^\w+\-{mark}]", "", regex=True).str.replace(",", ".").where(is_number)
    is_percent = texts.str.contains("%").to_numpy(bool)
    if (
        (codes >= 0).all()
        and not is_percent.any()
        and plain.str.fullmatch(r"-?\d{1,18}(\.0*)?", na=False).all()
    ):
        values = plain.str.replace(r"\..*", "", regex=True).astype("int64[pyarrow]").to_numpy(np.int64)
    else:  # By an exponent, 7% is exactly the 0.07 that the same sheet holds as a workbook.
        values = (
            plain.mask(is_percent, plain + "e-2").astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        )
    if not is_number.all():
        values = np.where(is_number, values.astype(object), texts.to_numpy(object))
    return pd.Series(pd.api.extensions.take(values, codes, allow_fill=True))


def _holds_dates(column: pd.Series) -> bool:
    sample = _filled(column).head(200)
    return 0 < MIN_NUMERIC_FRACTION * len(sample) <= sum(map(is_date, sample))


def _dates(column: pd.Series, day_first: bool | None, is_strict: bool) -> pd.Series:
    try:
        dates = parse_dates(column, day_first)
    except UnclearDate as error:
        place = column.index[column.str.startswith(str(error), na=False)][0]
        raise InputError(
            f"{place} has {error} in the column {column.name}, and the other dates do not show whether the "
            "day or the month comes first. Write dates as 2024-12-31, or train with data.day_first=true or "
            "false."
        ) from None
    is_unfit = (dates.isna() & column.notna() & ~column.isin(list(PLACEHOLDERS))).to_numpy(bool)
    if not is_unfit.any():
        return dates
    if not is_strict:
        return dates.astype(object).mask(is_unfit, column.to_numpy(object))
    _warn_of_stray_text(column, is_unfit, "dates")
    return column.astype(TEXT)


def _warn_of_stray_text(column: pd.Series, is_stray: NDArray[np.bool_], kind: str) -> None:
    filled = (column.notna() & ~column.isin(list(PLACEHOLDERS))).to_numpy(bool)
    stray = column[is_stray & filled]
    if 0 < len(stray) < (1 - MIN_NUMERIC_FRACTION) * filled.sum():
        warn(
            f"The column {column.name} is read as text, since {len(stray):,} of its cells are no {kind}. "
            f"The first is {stray.iloc[0]!r:.40}, at {stray.index[0]}."
        )
