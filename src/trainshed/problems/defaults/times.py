"""Splits a table's rows by time, and keeps only those of a recent window."""

import re

import numpy as np
import pandas as pd

from trainshed.errors import InputError, list_some
from trainshed.events import SourceNote, emit, warn
from trainshed.problems.defaults.settings import Data, parse_window
from trainshed.records import Split
from trainshed.serving.columns import as_text
from trainshed.serving.dates import is_date

MIN_TIMES = 3  # One for each split.
MIN_PERIODS = 200  # The test split then has some 40, and the gate wants 30.


def recent_rows(table: pd.DataFrame, column: str, window: str | None) -> pd.DataFrame:
    """Return the rows that have a time, and lie within `window` of the newest."""
    times = table[column]
    if times.dtype.kind not in "iufM" or times.isna().all():
        texts = times.dropna().map(as_text)
        unfit = texts[~texts.map(is_date).astype(bool)]
        example = f" {unfit.index[0]} has {unfit.iloc[0]!r:.40}." if len(unfit) else ""
        raise InputError(f"data.time={column} should hold dates, such as 2024-12-31, or numbers.{example}")
    if len(empty := table.index[times.isna()]):
        warn(f"{len(empty):,} row(s) have no {column}, and are left out: {list_some(empty, separator='; ')}.")
    if window is None:
        return table[times.notna()]
    length, unit = parse_window(window)
    if bool(unit) != (times.dtype.kind == "M"):
        right = "a length of time, such as 90d" if not unit else f"a plain number, in the units of {column}"
        raise InputError(f"data.window={window} should be {right}.")
    start = times.max() - (pd.DateOffset(**{unit: length}) if unit else length)
    recent = table[times > start]
    if recent[column].nunique() < MIN_TIMES <= times.nunique():
        raise InputError(
            f"data.window={window} keeps only {len(recent):,} row(s), since the newest is of "
            f"{_shown(times.max())}, at {times.idxmax()}. Correct that, or widen the window."
        )
    emit(SourceNote(f"data.window={window} keeps the {len(recent):,} rows after {_shown(start)}"))
    return recent


def split_by_time(
    times: pd.Series, given: list[Split | None], data: Data, has_test_source: bool
) -> list[Split | None]:
    """Carve the splits that the source lacks out of its newest rows. Rows of one time stay together."""
    splits = pd.Series(given, dtype=object).fillna("train")
    if not has_test_source and "test" not in given:
        splits = splits.replace("val", "test")  # As without a time, the only held-out split is reported on.
    times, free = times.reset_index(drop=True), int((splits == "train").sum())
    shares: dict[Split, float] = {"test": 0 if has_test_source else data.test_share, "val": data.val_share}
    starts = []
    for split, share in shares.items():
        if not share or (splits == split).any():
            continue
        counts = times[splits == "train"].value_counts().sort_index(ascending=False).cumsum()
        if len(counts) < 2:
            raise InputError(
                f"{times.name} has too few different times to give the {split} split some of its own. "
                "Add rows of other times, or leave out data.time."
            )
        start = counts.index[np.abs(counts.to_numpy()[:-1] - share * free).argmin()]
        splits[(splits == "train") & (times >= start)] = split
        starts.append(f"{split} from {_shown(start)}")
    if starts:
        emit(SourceNote(f"split by {times.name}: {', '.join(reversed(starts))}"))
    return list(splits)


def periods(times: pd.Series) -> list[str] | None:
    """Return each row's day, or else its time, if there are enough of them to resample.

    Rows of one day are right or wrong together. Taken singly, they would make chance look like a difference.
    """
    for period in (times.dt.normalize(), times) if times.dtype.kind == "M" else (times,):
        codes, distinct = pd.factorize(period)
        if len(distinct) >= MIN_PERIODS:
            return list(np.array(list(map(_shown, distinct)), object)[codes])
    return None


def _shown(time: object) -> str:
    return re.sub(" 00:00:00$", "", as_text(time))
