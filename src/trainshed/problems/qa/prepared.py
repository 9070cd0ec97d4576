"""Writes and reads a prepared split: its windows and their labels as arrays, and its questions as text."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.digests import digest_of, file_digest
from trainshed.records import Split
from trainshed.serving.passages import chunk_by_size
from trainshed.serving.windows import Numbers, Windows

TOKENIZER = "tokenizer"
WINDOWING = "cutting.json"
LIMITS = "limits.json"


@dataclass(frozen=True)
class Answer:
    text: str
    start: int | None  # None where the file gives none, and -1 where it gives something that is no offset.


@dataclass(frozen=True)
class Question:
    """One question as it was read, with its passage and its answers."""

    id: str  # Empty where the file gives none.
    where: str
    text: str
    context: str
    title: str = ""
    answers: tuple[Answer, ...] = ()  # Empty if the passage does not answer it.
    is_blank: bool = False  # It has no answer, and the file does not say that this is meant.
    split: Split | None = None
    fault: str = ""  # Why it could not be read.
    other_cells: Mapping[str, str] | None = None  # The row's other cells, any of which may give its split.

    @functools.cached_property
    def passage(self) -> str:
        return _passage_digest(self.context)

    @functools.cached_property
    def digest(self) -> str:
        return digest_of([self.text.split(), self.passage])

    @property
    def name(self) -> str:
        return f"{self.title}/{self.id}" if self.title else self.id


class PreparedSplit:
    def __init__(self, prepared: Path, split: Split) -> None:
        self.folder = prepared / split
        self.windows = Windows(**{field.name: self._array(field.name) for field in fields(Windows)})
        self.labels = self._array("labels")  # The answer's first and last token. 0 where the window lacks it.

    def texts(self) -> dict[str, Any]:
        texts = read_json(self.folder / "texts.json")
        return texts | {"contexts": [texts["contexts"][number] for number in texts["context_numbers"]]}

    def index(self) -> dict[str, Any]:
        return read_json(self.folder / "index.json")

    def chunks(self, max_tokens: int) -> Iterator[tuple[Windows, Numbers]]:
        """Yield the windows and labels in order, in chunks of whole questions."""
        windows = self.windows
        window_at = np.r_[0, windows.counts.cumsum()]
        token_at = np.r_[0, windows.lengths.cumsum()][window_at]
        for chunk in chunk_by_size(np.diff(token_at), max_tokens):
            rows, tokens = (slice(at[chunk.start], at[chunk.stop]) for at in (window_at, token_at))
            by_token = windows.ids[tokens], windows.types[tokens], windows.offsets[tokens]
            yield Windows(*by_token, windows.lengths[rows], windows.counts[chunk]), self.labels[rows]

    def _array(self, name: str) -> Numbers:
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))


def write_split(folder: Path, questions: list[Question], chunks: Iterable[tuple[Windows, Numbers]]) -> str:
    """Write a split, and return a digest of what training reads, which omits ids and further answers."""
    folder.mkdir()
    with ExitStack() as stack:
        files: dict[str, _GrowingArray] = {}
        for windows, labels in chunks:
            for name, array in (vars(windows) | {"labels": labels}).items():
                if name not in files:
                    files[name] = _GrowingArray(stack.enter_context((folder / f"{name}.npy").open("wb")))
                files[name].append(array)
    numbers = {context: number for number, context in enumerate({each.context: 0 for each in questions})}
    digests = [question.digest for question in questions]
    texts = {
        "ids": [question.id for question in questions],
        "questions": [question.text for question in questions],
        "answers": [[answer.text for answer in question.answers] for question in questions],
        "contexts": list(numbers),
        "context_numbers": [numbers[question.context] for question in questions],
    }
    write_json(folder / "texts.json", texts)
    # The index is a file of its own, so that nothing has to load the training split's texts.
    all_answered = all(question.answers for question in questions)
    write_json(folder / "index.json", {"digests": digests, "all_answered": all_answered})
    return digest_of([digests, *map(file_digest, sorted(folder.glob("*.npy")))])


@functools.lru_cache(64)
def _passage_digest(context: str) -> str:
    return digest_of(context.split())


class _GrowingArray:
    """An .npy file that is written in parts. numpy leaves room in a header for more rows."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.rows = file, 0

    def append(self, part: Numbers) -> None:
        self.rows += len(part)
        header = {"descr": part.dtype.str, "fortran_order": False, "shape": (self.rows, *part.shape[1:])}
        self.file.seek(0)
        npy.write_array_header_1_0(self.file, header)
        self.file.seek(0, 2)
        self.file.write(part.tobytes())
