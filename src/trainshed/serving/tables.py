"""The registered model of a table: LightGBM's trees, and the encoding of the columns that they take."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .answers import checking_loader
from .columns import as_text

TREES, DESCRIPTION = "trees.txt", "trees.json"

Encoding = dict[str, str | list[str]]  # For each column: "number", "date", or its categories.


def encode(table: pd.DataFrame, encoding: Encoding) -> tuple[NDArray[np.float32], list[str]]:
    """Return the numbers that the trees take, and the column that each comes from."""
    with np.errstate(over="ignore"):
        parts = [
            (name, part.to_numpy(np.float32, na_value=np.nan))
            for name, kind in encoding.items()
            for part in _parts(table[name], kind)
        ]
    return np.column_stack([part for _, part in parts]), [name for name, _ in parts]


def category_names(column: pd.Series) -> pd.Series:
    """Return the cells as text. An empty cell is a category too."""
    codes, values = pd.factorize(column)
    return pd.Series(np.array([*(as_text(value).strip() for value in values), ""], object)[codes])


def answer(trees: lightgbm.Booster, inputs: NDArray[np.float32], classes: list[str]) -> Any:
    """Return a number for each row, or the classes' probabilities."""
    values = (
        np.asarray(trees.predict(inputs))
        if len(inputs)
        else np.empty((0, *[len(classes)][: len(classes) > 2]))
    )
    if len(classes) == 2:
        values = np.column_stack([1 - values, values])
    return pd.DataFrame(values, columns=classes) if classes else values


def load(model_dir: Path) -> Callable[[pd.DataFrame], Any]:
    description = json.loads((model_dir / DESCRIPTION).read_bytes())
    trees = lightgbm.Booster(model_str=(model_dir / TREES).read_bytes().decode())
    return lambda table: answer(trees, encode(table, description["encoding"])[0], description["classes"])


def _parts(column: pd.Series, kind: str | list[str]) -> Iterator[pd.Series]:
    if isinstance(kind, list):  # A rare or a new category gets NaN, and goes the way of the rare ones.
        codes = {name: code for code, name in enumerate(kind)}
        # Spreadsheets and pandas drop a postcode's leading zeros.
        unpadded = {name.lstrip("0") or "0": code for name, code in codes.items() if name.isdecimal()}
        yield category_names(column).map(unpadded | codes)
    elif kind == "number":
        yield column
    else:
        times = column.dt.tz_localize(None)
        # Trees predict all later times like the last. Counted in days, the trend would rest on a few of them.
        yield 12 * times.dt.year + times.dt.month
        yield from (times.dt.month, times.dt.day, times.dt.day_of_week)
        yield (times - times.dt.normalize()).dt.total_seconds()


_load_pyfunc = checking_loader(load)  # MLflow's entry point.
