"""On a worker: a registered model answers one batch."""

import functools
import re
from pathlib import Path
from typing import Any

import pandas as pd

from trainshed.served import Served
from trainshed.workers.onednn import avoid_batch_of_one


def answer(folder: Path, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    predict = avoid_batch_of_one(_loaded(folder).predict)
    try:
        return list(predict(pd.DataFrame(rows, dtype=object)).to_dict("records"))
    except ValueError as error:
        # A model refuses a whole batch for one row, so halve the batch until that row stands alone.
        if half := len(rows) // 2:
            return answer(folder, rows[:half]) + answer(folder, rows[half:])
        return [{"error": re.sub(r"^\w+ 0 ", "It ", str(error))}]


@functools.cache
def _loaded(folder: Path) -> Any:
    return Served(folder).load()
