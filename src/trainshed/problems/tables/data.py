"""Chooses the columns that the trees learn from."""

import re

import pandas as pd

from trainshed.data.formats.names import snake_case
from trainshed.data.frames import column_kind
from trainshed.errors import InputError, list_some, suggest
from trainshed.events import SourceNote, emit
from trainshed.problems.tables.settings import Data

ID_NAME = re.compile(r"(.*_)?(id|uuid|guid|key|pk|no|nr|number)|(id|row)_.*|index|idx|row")
MIN_ROWS_TO_TELL = 20
MIN_DISTINCT_IDS = 0.9
MAX_ROW_NUMBER_SPREAD = 1.5  # Rows that were deleted leave gaps.


def features(table: pd.DataFrame, data: Data) -> list[str]:
    if unknown := [name for name in data.keep if name not in table]:
        raise InputError(f"data.keep names {unknown[0]}, which is no input. {suggest(unknown[0], table)}")
    left_out: dict[str, list[str]] = {}
    for name, column in table.items():
        if reason := _why_useless(column, data):
            left_out.setdefault(reason, []).append(name)
    for reason, names in left_out.items():
        emit(SourceNote(f"left out as {reason}: {list_some(names, 10)}"))
    return [name for name in table if not any(name in names for names in left_out.values())]


def _why_useless(column: pd.Series, data: Data) -> str | None:
    if column_kind(column) == "other":
        return "neither numbers, categories nor dates"
    if column.name in (*data.keep, data.time):
        return None
    if column.name == data.group_by and not data.time:
        return "the groups, of which the test split has others"
    sizes = column.value_counts()
    if column.dtype.kind == "M" or len(sizes) < MIN_ROWS_TO_TELL:
        return None
    # Judged by the typical value, so that a file that was appended twice still has its ids.
    is_distinct = len(sizes) * min(sizes.median(), 2) >= MIN_DISTINCT_IDS * column.count()
    is_named_so = bool(ID_NAME.fullmatch(snake_case(str(column.name))))
    if column.dtype.kind not in "iuf":
        return "ids or free text (data.keep overrides that)" if is_distinct else None
    values = sizes.index.to_numpy(float)
    counts_rows = values.max() - values.min() < MAX_ROW_NUMBER_SPREAD * len(values) and sizes.nunique() <= 2
    if is_distinct and (values % 1 == 0).all() and (is_named_so or counts_rows):
        return "ids (data.keep overrides that)"
    return None
