"""One row for each input, in order, with one batch in memory."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from trainshed.errors import InputError
from trainshed.events import Progress, emit
from trainshed.predicting.inputs import Inputs

Fields = dict[str, Any]


def stream(inputs: Inputs, answer: Callable[[list[Fields]], list[Fields]]) -> Iterator[list[Fields]]:
    items, done = iter(inputs.items), 0
    emit(Progress("predicting", done, inputs.total))
    while batch := list(itertools.islice(items, inputs.at_once)):
        rows, readable = [dict(item.naming) for item in batch], []
        for row, item in zip(rows, batch, strict=True):
            try:
                readable.append(item.read())
            except InputError as error:
                row["error"] = str(error)
            except OSError as error:
                row["error"] = f"It cannot be opened: {error.strerror or error}"
        answers = iter(answer(readable) if readable else [])
        yield [row if "error" in row else row | next(answers) for row in rows]
        emit(Progress("predicting", done := done + len(batch), inputs.total))
