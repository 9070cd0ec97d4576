"""Today's test pictures as the files that a registered model takes, for the gate."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from trainshed.classification.marking import ask, marks_of, refusals_as_mistakes
from trainshed.classification.metrics import Answers
from trainshed.engines.keras.devices import activate
from trainshed.errors import some_of
from trainshed.events import Caution, emit
from trainshed.gate.exam import Exam, Marks, Rows
from trainshed.gate.outputs import cached_outputs
from trainshed.picture_sets.arrays import open_split
from trainshed.picture_sets.layout import Example, find_examples, read_unchanged
from trainshed.picture_sets.limit import VARIABLE
from trainshed.picture_sets.png import as_png
from trainshed.picture_sets.settings import Data
from trainshed.records import Dataset, Devices
from trainshed.served import Served
from trainshed.sources.fetch import Files
from trainshed.sources.settings import Role

PICTURES_AT_ONCE = 64


def exam(files: dict[Role, Files], data: Data, dataset: Dataset, devices: Devices) -> Exam:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    test = open_split(dataset, "test")
    # Both models must take every picture that `prepare` took, today or under an earlier limit.
    os.environ[VARIABLE] = str(sys.maxsize)
    wanted = set(test.digests)
    found = {
        example.digest: example
        for some in files.values()
        for example in find_examples(some, data)
        if example.digest in wanted
    }

    def as_files(rows: Rows) -> pd.DataFrame:
        return pd.DataFrame({"image": [_as_file(found[test.digests[row]]) for row in rows]})

    def mark(model: Served, rows: Rows) -> Marks:
        outputs = cached_outputs(
            model,
            test.digests,
            rows,
            lambda some: ask(model, some, as_files, PICTURES_AT_ONCE, may_refuse=True),
        )
        classes, refused = model.metadata["classes"], rows[np.isnan(outputs).any(axis=1)]
        if len(refused) == len(rows):
            ask(model, rows[:1], as_files, 1)  # Raises the model's own reason.
        if len(refused):
            # Else one image in a format or a range that is new to the champion would keep it for ever.
            classes, outputs = refusals_as_mistakes(classes, outputs)
            emit(
                Caution(
                    f"The champion refuses {len(refused):,} of {len(rows):,} test images, which count as "
                    f"its mistakes: {some_of(test.names[row] for row in refused)}."
                )
            )
        return marks_of(classes, Answers(test.labels[rows], outputs), dataset.classes)

    return Exam.of(dataset, mark)


def _as_file(example: Example) -> bytes:
    if isinstance(content := example.content, Path):
        return read_unchanged(content, example.digest)
    return content if isinstance(content, bytes) else as_png(content)
