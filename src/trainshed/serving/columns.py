"""Gives a table's columns the types that they had in training, whatever types a caller sent."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from .dates import UnclearDate, parse_dates

TEXT = pd.Series([""]).dtype
BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def as_text(value: Any) -> str:
    """Spell a cell or a class the same whether it came as 1, 1.0 or "1", and however its accents came."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value)) if is_whole else unicodedata.normalize("NFC", str(value))


def describe_type(column: pd.Series) -> str | list[Any]:
    """Return a column's type for `restore_types`: a dtype's name, or a categorical's categories."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return list(column.cat.categories.tolist())
    return "str" if pd.api.types.infer_dtype(column) == "string" else str(column.dtype)


def restore_types(table: pd.DataFrame, types: dict[str, Any], day_first: bool | None = None) -> pd.DataFrame:
    """Return the model's columns, in its order. Raise ValueError for a missing one, or an unfit cell."""
    if missing := [name for name in types if name not in table]:
        raise ValueError(f"The input lacks the column(s) {', '.join(missing)}.")
    table = table.reset_index(drop=True)
    return pd.DataFrame({name: _restore(table[name], kind, day_first) for name, kind in types.items()})


def _restore(column: pd.Series, kind: str | list[Any], day_first: bool | None) -> pd.Series:
    if isinstance(kind, list):
        by_text = {as_text(category): category for category in kind}
        known = column.astype(object).map(lambda cell: by_text.get(as_text(cell)), na_action="ignore")
        return known.astype(pd.CategoricalDtype(kind))
    if kind == "str":
        return column.astype(object).map(as_text, na_action="ignore").astype(TEXT)
    if kind in (str(column.dtype), "object"):
        return column
    dtype = pd.api.types.pandas_dtype(kind)
    if column.dtype.kind == "O":  # A form or a CSV body sends an empty cell as empty text.
        column = column.astype(object).mask(column.isin([""]))
    if dtype.kind == "b":
        what, parsed = "true or false", column.map(lambda cell: BOOLEANS.get(as_text(cell).lower()))
    elif dtype.kind in "iuf":
        what, parsed = "a number", pd.to_numeric(column, errors="coerce")
        if column.dtype.kind == "O" and parsed.isna().any():  # Booleans with gaps are read as numbers.
            parsed = parsed.fillna(
                column.map(lambda cell: BOOLEANS.get(as_text(cell).lower())).astype("float64")
            )
    elif dtype.kind == "M":
        what, parsed = "a date", _dates(column, dtype, day_first)
    else:
        return column.astype(dtype)
    if len(unfit := np.flatnonzero(parsed.isna() & column.notna())):
        cell = column.iloc[unfit[0]]
        raise ValueError(
            f"Row {unfit[0]} has {cell!r:.60} in the column {column.name}, which should be {what}."
        )
    if dtype.kind in "biu":  # A gap, a fraction or a large number does not fit, and must not be rounded away.
        numbers = parsed.astype("float64")
        fits = numbers.notna().all() and (numbers.to_numpy().astype(dtype.type) == numbers).all()
        return parsed.astype(dtype) if fits else numbers
    return parsed.astype(dtype)


def _dates(column: pd.Series, dtype: Any, day_first: bool | None) -> pd.Series:
    if getattr(dtype, "tz", None):
        return pd.to_datetime(column, errors="coerce", format="ISO8601", utc=True)
    try:
        return parse_dates(column.astype(object).map(str, na_action="ignore"), day_first)
    except UnclearDate as error:
        raise ValueError(
            f"{error} in the column {column.name} could have the day or the month first. "
            "Write dates as 2024-12-31."
        ) from None
