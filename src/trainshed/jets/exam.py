"""Today's test jets as the raw particles that a registered model takes, for the gate."""

import math

import numpy as np

from trainshed.classification.files import reader_settings
from trainshed.classification.marking import ask, unknown_classes
from trainshed.classification.metrics import Answers
from trainshed.engines.keras.devices import activate
from trainshed.gate.exam import Counts, Exam, Marks, Rows
from trainshed.jets.arrays import Jets, raw_test_file
from trainshed.jets.scores import BATCH_SIZE, curve_scores, curves_of
from trainshed.records import Dataset, Devices
from trainshed.served import Served


def exam(files: object, data: object, dataset: Dataset, devices: Devices) -> Exam:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    test = Jets(dataset, "test")
    particles = np.asarray(np.memmap(raw_test_file(dataset.folder), np.float32, "r"))
    jets = np.split(particles.reshape(-1, reader_settings(dataset)["columns"]), test.counts.cumsum()[:-1])

    def mark(model: Served, rows: Rows) -> Marks:
        labels, weights = test.labels[rows], test.weights[rows]
        found = ask(model, rows, lambda some: [jets[row] for row in some], BATCH_SIZE, dataset.classes)
        answers = Answers(labels, found, weights)

        def score(metric: str, counts: Counts) -> float:
            if np.count_nonzero(np.bincount(labels, weights * counts)) < 2:
                return math.nan
            plain = answers.scores("test", counts).metrics
            if metric in plain:
                return plain[metric]
            return curve_scores("test", curves_of(found, labels, weights * counts, len(dataset.classes)))[
                metric
            ]

        return Marks(score, unknown_classes(model, answers, dataset.classes))

    return Exam(test.digests, test.digests, mark)
