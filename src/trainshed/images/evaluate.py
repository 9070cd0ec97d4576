"""Scores the exported model, the very one that is served, on the test split."""

import math
from pathlib import Path

from trainshed.artifacts import write_table
from trainshed.classification.metrics import Answers
from trainshed.classification.plots import shorten
from trainshed.classification.report import write_report
from trainshed.engines.keras.devices import activate
from trainshed.events import Caution, Metrics, emit
from trainshed.images.scores import answer_all
from trainshed.images.standalone.predictor import Predictor
from trainshed.picture_sets.arrays import Prepared, open_split
from trainshed.pictures import picture
from trainshed.records import REPORT, SERVED, Dataset, Devices, Model, Scores

COLUMNS = 6
MISTAKES_SHOWN = 3 * COLUMNS


def evaluate(model: Model, dataset: Dataset, devices: Devices, out: Path) -> Scores:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    test = open_split(dataset, "test")
    answers = answer_all(test, Predictor(model.folder / SERVED).log_probabilities)
    _show_mistakes(answers, test, dataset.class_titles, out / REPORT)
    write_report(answers, model, dataset, out / REPORT)
    scores = answers.scores("test")
    emit(Metrics(scores.metrics))
    if not scores.beats_baseline:
        accuracy, baseline = scores.metrics["test_accuracy"], scores.metrics["baseline_accuracy"]
        emit(
            Caution(
                f"The model does not beat the baseline: it gets {accuracy:.1%} of the test examples right, "
                f"and always answering the commonest class gets {baseline:.1%}."
            )
        )
    return scores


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
