"""Finds which columns of text are numbers, dates or booleans, as a spreadsheet writes them."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import NDArray

from trainshed.data.formats.label_columns import NO_VALUE
from trainshed.data.formats.limits import MAX_FRACTIONS
from trainshed.errors import InputError
from trainshed.events import warn
from trainshed.serving.columns import TEXT
from trainshed.serving.dates import UnclearDate, is_date, parse_dates

CELLS = pd.ArrowDtype(pyarrow.large_string())  # Marks the columns whose type is yet to be found.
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
MAX_SLIP_FRACTION = 0.02
SPACES = " \u00a0\u202f"
UNIT = f"[{SPACES}]?([$€£¥₹%]|USD|EUR|GBP|CHF)[{SPACES}]?"  # As a spreadsheet's formats show amounts.


def _number_pattern(decimal: str, thousands: str) -> str:
    # Leading zeros make a code, such as a postcode, and so do more digits than an integer holds.
    whole = rf"(?:0|[1-9]\d{{0,17}}|[1-9]\d{{0,2}}(?:[{thousands}'{SPACES}" + "\u2019]" + r"\d{3})+)"
    return rf"[-+]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?|[iI]nf)"


NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # By the decimal mark.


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
    if numbers is None:
        cells = {name: _without_slips(column) for name, column in cells.items()}
    marks = _marks_by_column(pd.DataFrame({name: column.array for name, column in cells.items()}), numbers)
    certain = _certain(marks)
    typed = {}
    for name, column in cells.items():
        if marks.get(name):
            typed[name] = _numbers(column, _decimal_mark(column, marks[name], certain))
        elif name in dates if dates is not None else holds_dates(column):
            typed[name] = _dates(column, day_first, is_strict=dates is None)
        elif name in marks and _filled(column).str.lower().isin(["true", "false"]).all():
            truth = column.str.lower().map({"true": True, "false": False})
            typed[name] = truth.astype(bool if truth.notna().all() else "float64")
        else:
            typed[name] = column.astype(TEXT)
            if numbers is None:
                _warn_of_stray_text(column, ~_has_only_digits(column), "numbers")
    return pd.DataFrame({name: typed.get(name, table[name]).array for name in table}, table.index)


def with_one_decimal_mark(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """If the files differ in their marks, parse the numbers of those with commas."""
    marks = [_marks_by_column(table) if len(tables) > 1 else {} for table in tables]
    if len(set().union(*map(_certain, marks))) > 1:
        tables = [
            table.assign(**{name: _numbers(table[name], ",").array for name in own if "," in own[name]})
            if _certain(own) == {","}
            else table
            for table, own in zip(tables, marks, strict=True)
        ]
    return tables


def _filled(column: pd.Series) -> pd.Series:
    distinct = column.drop_duplicates().dropna()
    return distinct[~distinct.isin(list(PLACEHOLDERS))]


def _bare(texts: pd.Series) -> pd.Series:
    """Take off any unit, and write each minus as `-`, an accountant's brackets too."""
    bare = texts.str.replace(UNIT, "", regex=True).str.replace("\u2212", "-")
    return bare.str.replace(r"^\((.+)\)$", r"-\1", regex=True)


def _has_only_digits(column: pd.Series) -> NDArray[np.bool_]:
    """Codes count too, since they are no slips."""
    codes, distinct = pd.factorize(column)
    pattern = "|".join([*NUMBERS.values(), r"\d[\d.,]*"])
    fits = _bare(pd.Series(distinct)).str.fullmatch(f"(?:{pattern})").to_numpy(bool)
    return np.asarray(np.append(fits, False)[codes])  # An empty cell has the code -1.


def _without_slips(column: pd.Series) -> pd.Series:
    """Empty the odd cell of text among many different numbers. As text, the column would be of no use."""
    is_number = _has_only_digits(column)
    is_slip = ~is_number & (column.notna() & ~column.isin(list(PLACEHOLDERS))).to_numpy(bool)
    if not 0 < is_slip.sum() <= _max_slips(column) or column[is_number].nunique() <= MAX_FRACTIONS:
        return column
    emptied = column.mask(is_slip)
    if not _fitting_marks(emptied, is_strict=True):
        return column
    _warn_of_slips(column[is_slip], "numbers")
    return emptied


def _max_slips(column: pd.Series) -> float:
    return max(MAX_SLIP_FRACTION * float(column.count()), 1)


def _warn_of_slips(slips: pd.Series, kind: str) -> None:
    warn(
        f"{len(slips):,} cell(s) of the column {slips.name} are no {kind}, and are read as empty. "
        f"The first is {slips.iloc[0]!r:.40}, at {slips.index[0]}."
    )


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


def holds_dates(column: pd.Series) -> bool:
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
    if is_unfit.sum() <= _max_slips(column):
        _warn_of_slips(column[is_unfit], "dates")
        return dates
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
