"""Today's test jets as the raw particles that a registered model takes, for the gate."""

import math

import numpy as np
from numpy.typing import NDArray

from trainshed.classification.files import reader_settings
from trainshed.classification.marking import ask, marks_of
from trainshed.classification.metrics import Answers
from trainshed.engines.keras.devices import activate
from trainshed.gate.exam import Counts, Exam, Marks, Rows
from trainshed.gate.outputs import cached_outputs
from trainshed.jets.arrays import Jets, raw_test_file
from trainshed.jets.scores import BATCH_SIZE, curve_scores, curves_of
from trainshed.records import Dataset, Devices
from trainshed.served import Served


def exam(files: object, data: object, dataset: Dataset, devices: Devices) -> Exam:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    test = Jets(dataset, "test")
    particles = np.asarray(np.memmap(raw_test_file(dataset.folder), np.float32, "r"))
    jets = np.split(particles.reshape(-1, reader_settings(dataset)["columns"]), test.counts.cumsum()[:-1])

    def score(answers: Answers, metric: str, counts: Counts) -> float:
        weights = answers.weights * counts  # type: ignore[operator]
        if np.count_nonzero(np.bincount(answers.labels, weights)) < 2:
            return math.nan
        plain = answers.scores("test", counts).metrics
        if metric in plain:
            return plain[metric]
        curves = curves_of(answers.log_probabilities, answers.labels, weights, len(dataset.classes))
        return curve_scores("test", curves)[metric]

    def as_list(rows: Rows) -> list[NDArray[np.float32]]:
        return [jets[row] for row in rows]

    def mark(model: Served, rows: Rows) -> Marks:
        outputs = cached_outputs(
            model, test.digests, rows, lambda some: ask(model, some, as_list, BATCH_SIZE)
        )
        answers = Answers(test.labels[rows], outputs, test.weights[rows])
        return marks_of(model.metadata["classes"], answers, dataset.classes, score)

    return Exam.of(dataset, mark)
