"""A prepared split on disk: its windows and their labels as arrays, and its questions as text."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from trainshed.qa.questions import Question
from trainshed.qa.standalone.windows import Numbers, Windows
from trainshed.records import Split
from trainshed.store.atomic import read_json, write_json
from trainshed.store.digests import digest_of, file_digest

TOKENIZER = "tokenizer"
CUTTING = "cutting.json"


def write_split(folder: Path, questions: list[Question], parts: list[tuple[Windows, Numbers]]) -> str:
    """Returns a digest of what training reads, which leaves out ids and further answers."""
    folder.mkdir()
    for field in fields(Windows):
        np.save(folder / field.name, np.concatenate([getattr(part, field.name) for part, _ in parts]))
    np.save(folder / "labels", np.concatenate([labels for _, labels in parts]))
    numbers = {context: number for number, context in enumerate({each.context: 0 for each in questions})}
    texts = {
        "ids": [question.id for question in questions],
        "questions": [question.text for question in questions],
        "answers": [[answer.text for answer in question.answers] for question in questions],
        "contexts": list(numbers),
        "context_numbers": [numbers[question.context] for question in questions],
        "digests": [question.digest for question in questions],
    }
    write_json(folder / "texts.json", texts)
    return digest_of([texts["digests"], *map(file_digest, sorted(folder.glob("*.npy")))])


class PreparedSplit:
    def __init__(self, prepared: Path, split: Split) -> None:
        self.folder = prepared / split
        self.windows = Windows(**{field.name: self._array(field.name) for field in fields(Windows)})
        self.labels = self._array("labels")  # The answer's first and last token. 0 where the window lacks it.

    def texts(self) -> dict[str, Any]:
        texts = read_json(self.folder / "texts.json")
        return texts | {"contexts": [texts["contexts"][number] for number in texts["context_numbers"]]}

    def _array(self, name: str) -> Numbers:
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))
