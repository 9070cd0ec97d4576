"""Today's test questions as the text that a registered model takes, for the gate."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.engines.pytorch.devices import activate
from trainshed.engines.shares import in_batches
from trainshed.events import Progress, emit
from trainshed.gate.exam import Exam, Marks, Rows
from trainshed.gate.outputs import cached_outputs
from trainshed.qa.arrays import PreparedSplit
from trainshed.qa.metrics import mark_answers
from trainshed.records import Dataset, Devices
from trainshed.served import Served

QUESTIONS_AT_ONCE = 256


def exam(files: object, data: object, dataset: Dataset, devices: Devices) -> Exam:
    device = str(activate(devices).device).replace("mps", "cpu")  # A champion of 0.1.0 raises on mps.
    test = PreparedSplit(dataset.folder, "test")
    texts, digests = test.texts(), test.index()["digests"]
    asked = pd.DataFrame({"question": texts["questions"], "context": texts["contexts"]}, dtype=object)

    def answer(model: Served, rows: Rows) -> NDArray[np.str_]:
        predictor, given = model.load(device=device), list[str]()
        predictor.max_passage_chars = math.inf  # These have passed today's limit, and its own may be lower.
        for some in in_batches(rows, QUESTIONS_AT_ONCE):
            given += predictor.predict(asked.iloc[some])["answer"].tolist()
            emit(Progress(f"scoring version {model.folder.name}", len(given), len(rows)))
        return np.array(given)

    def mark(model: Served, rows: Rows) -> Marks:
        given = cached_outputs(model, digests, rows, lambda some: answer(model, some))
        right, passages = ([texts[name][row] for row in rows] for name in ("answers", "contexts"))
        exact_match, f1 = mark_answers(given.tolist(), right, passages).T
        marks = {"test_exact_match": exact_match, "test_f1": f1}
        return Marks(lambda metric, counts: float(np.average(marks[metric], weights=counts)))

    return Exam.of(dataset, mark)
