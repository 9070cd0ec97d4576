"""Chooses the column that holds the text."""

import pandas as pd

from trainshed.data.formats.names import Columns
from trainshed.data.frames import column_kind
from trainshed.errors import InputError, list_some
from trainshed.events import SourceNote, emit
from trainshed.problems.text.settings import Data

USUAL_NAMES = ("message", "body", "content", "sentence", "review", "comment", "document", "utterance")
MIN_TIMES_LONGER = 2  # Than any other column, for one with an unusual name to be taken for the text.


def features(table: pd.DataFrame, data: Data) -> list[str]:
    columns = Columns({"text": USUAL_NAMES}, ["text"], data.columns, ["text"])
    texts = [name for name, column in table.items() if column_kind(column) in ("text", "category")]
    fitting = columns.fitting("text", table if "text" in data.columns else texts)
    if not fitting and "text" not in data.columns:
        lengths = {name: table[name].astype("string").str.len().mean() for name in texts}
        fitting = [name for name in texts if MIN_TIMES_LONGER * lengths[name] > max(lengths.values())]
    if (chosen := columns.only("text", fitting, "data.source")) is None:
        raise columns.missing("text", table, "data.source")
    if chosen not in texts:
        raise InputError(f"data.columns.text={chosen} names a column that holds no text.")
    if others := [name for name in table if name not in (chosen, data.time, data.group_by)]:
        emit(SourceNote(f"not read: {list_some(others, 10)} (data.columns.text chooses the text)"))
    return [chosen]
