"""Finds the columns that give the target away: one alone, or a few whose sum or product it is."""

import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.engines.run import Run
from trainshed.errors import list_some
from trainshed.serving.tables import Encoding, encode

MAX_ROWS, MIN_ROWS = 10_000, 40
MAX_TRIED_ALONE, MAX_TERMS = 3, 30
MAX_ERROR_ALONE = 0.02  # Of a constant's: its mistakes, or its squared error.
MAX_ERROR_OF_FORMULA = 1e-4  # Of a constant's squared error. It allows for rounding.


def warn_of_leaks(
    table: pd.DataFrame, labels: NDArray[np.float64], encoding: Encoding, gains: pd.Series, run: Run
) -> None:
    """`gains` say how much the trees use each column, so that only the likeliest are tried."""
    if len(table) < MIN_ROWS:
        return
    rows = np.random.default_rng(0).permutation(len(table))[:MAX_ROWS]
    table, labels = table.iloc[rows], labels[rows]
    names = list(gains.sort_values(ascending=False, kind="stable").index)
    leaks = [
        name
        for name in names[:MAX_TRIED_ALONE]
        if _tells_alone(encode(table, {name: encoding[name]})[0], labels, encoding[name], bool(run.classes))
    ]
    if not run.classes:
        numbers = table[[name for name in names if encoding[name] == "number"][:MAX_TERMS]].astype("float64")
        with np.errstate(all="ignore"):
            terms = _terms_of(labels, numbers) or _terms_of(np.log(labels), np.log(numbers))
        leaks = list(dict.fromkeys([*leaks, *terms]))
    if leaks:
        named = [name for name in table if name in leaks]
        run.warn(
            f"{run.target} follows almost exactly from {list_some(named, 10)}. If that is not known at the "
            f"time of a prediction, the scores are too good: set data.ignore=[{','.join(named)}], and then "
            "`trainshed promote` the new version, which will score lower."
        )


def _tells_alone(
    inputs: NDArray[np.float32], labels: NDArray[np.float64], kind: object, is_class: bool
) -> bool:
    """Fit one tree to half of the rows, and score it on the others."""
    half = len(labels) // 2
    if is_class and isinstance(kind, list):  # A tree would take the classes' codes for amounts.
        cells = pd.Series(inputs[:, 0]).fillna(-1)
        usual = pd.Series(labels[:half]).groupby(cells[:half]).agg(lambda each: each.mode()[0])
        said = cells[half:].map(usual).to_numpy()
    else:
        options = {
            "num_leaves": 255,
            "learning_rate": 1,
            "min_data_in_leaf": 1,
            "min_data_in_bin": 1,
            "verbose": -1,
        }
        said = np.asarray(
            lightgbm.train(options, lightgbm.Dataset(inputs[:half], labels[:half]), 1).predict(inputs[half:])
        )
    truth = labels[half:]
    if is_class:
        return bool(
            (said.round() != truth).sum()
            < MAX_ERROR_ALONE * (len(truth) - pd.Series(truth).value_counts().max())
        )
    return bool(np.square(said - truth).mean() < MAX_ERROR_ALONE / 4 * truth.var())


def _terms_of(target: NDArray[np.float64], numbers: pd.DataFrame) -> list[str]:
    """Return the fewest columns of which the target is a weighted sum, or none."""
    numbers = numbers.loc[:, np.isfinite(numbers).mean() > 0.9]
    is_whole = np.isfinite(numbers).all(axis=1).to_numpy() & np.isfinite(target)
    if is_whole.sum() < max(MIN_ROWS, 4 * numbers.shape[1]):
        return []
    centred, wanted = numbers[is_whole] - numbers[is_whole].mean(), target[is_whole] - target[is_whole].mean()
    scaled = centred / centred.std().replace(0, 1)

    def is_enough(names: list[str]) -> bool:
        terms = scaled[names].to_numpy()
        errors = terms @ np.linalg.lstsq(terms, wanted)[0] - wanted
        return bool(np.square(errors).mean() < MAX_ERROR_OF_FORMULA * wanted.var())

    if not is_enough(needed := list(numbers)):
        return []
    for name in reversed(list(numbers)):
        if is_enough(others := [each for each in needed if each != name]):
            needed = others
    return needed
