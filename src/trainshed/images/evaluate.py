"""Scores the exported model, the very one that is served, on the test split."""

import math
from pathlib import Path

import numpy as np

from trainshed.artifacts import write_table
from trainshed.classification.metrics import Answers
from trainshed.classification.plots import shorten
from trainshed.classification.report import score_answers
from trainshed.engines.keras.devices import activate
from trainshed.events import Progress, emit
from trainshed.images.arrays import Prepared, open_split
from trainshed.images.standalone.predictor import BATCH_SIZE, Predictor
from trainshed.pictures import picture
from trainshed.records import REPORT, SERVED, Dataset, Devices, Model, Scores

COLUMNS = 6
MISTAKES_SHOWN = 3 * COLUMNS


def evaluate(model: Model, dataset: Dataset, devices: Devices, out: Path) -> Scores:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    predictor = Predictor(model.folder / SERVED)
    test = open_split(dataset, "test")
    total = len(test.labels)
    batches = []
    for start in range(0, total, BATCH_SIZE):
        batches.append(predictor.log_probabilities(test.pixels[start : start + BATCH_SIZE]))
        emit(Progress("scoring", min(start + BATCH_SIZE, total), total))
    answers = Answers(test.labels, np.concatenate(batches))
    _show_mistakes(answers, test, dataset.class_titles, out / REPORT)
    return score_answers(answers, model, dataset, out / REPORT)


def _show_mistakes(answers: Answers, test: Prepared, titles: list[str], report: Path) -> None:
    mistakes = answers.confident_mistakes(MISTAKES_SHOWN)
    rows = max(math.ceil(len(mistakes) / COLUMNS), 1)
    table = []
    with picture(report / "mistakes.png", 2 * COLUMNS, 2.4 * rows + 0.3) as figure:
        figure.suptitle("The most confident mistakes" if mistakes else "No mistakes on the test split")
        for place, (row, probability) in enumerate(mistakes, 1):
            truth, said = titles[answers.labels[row]], titles[answers.predicted[row]]
            axes = figure.add_subplot(rows, COLUMNS, place)
            axes.imshow(test.pixels[row], cmap="gray", vmin=0, vmax=255)
            axes.set_title(f"true: {shorten(truth, 18)}\nsaid: {shorten(said, 16)} {probability:.0%}", size=9)
            axes.set_axis_off()
            table.append(
                {"file": test.names[row], "true": truth, "said": said, "probability": round(probability, 4)}
            )
    if table:
        write_table(report, "mistakes", table)
