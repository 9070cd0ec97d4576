"""Evaluates an image classifier: its test scores and report, the gate's scoring, and the label audit.

Each uses the exported model, the very one that is served.
"""

import math
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from trainshed.data.images.layout import Example, find_examples, read_unchanged
from trainshed.data.images.settings import Data
from trainshed.data.prepared import PixelSplit, open_features, open_split
from trainshed.data.settings import Role
from trainshed.data.sources.fetch import Files
from trainshed.engines.keras.devices import activate
from trainshed.errors import list_some
from trainshed.events import Metrics, emit, warn
from trainshed.formatting import write_table
from trainshed.plotting import saving_figure, shorten
from trainshed.problems.classification.audit import audit_labels
from trainshed.problems.classification.metrics import Predictions, predict_all
from trainshed.problems.classification.report import write_report
from trainshed.problems.classification.scoring import predict_rows, refusals_as_mistakes, score_examples
from trainshed.problems.interface import Audit, EvaluationSet, ExampleScores
from trainshed.problems.registered import RegisteredModel, Rows, cached_outputs
from trainshed.records import REPORT, SERVED, SPLITS, Dataset, Devices, Model, Scores, Split
from trainshed.serving.image_reader import MAX_PIXELS_VARIABLE
from trainshed.serving.images import Predictor
from trainshed.serving.pixels import as_png

BATCH_SIZE = 64
MISTAKE_COLUMNS = 6
MAX_MISTAKES_SHOWN = 3 * MISTAKE_COLUMNS
FINDING_COLUMNS = 8
MAX_FINDINGS_SHOWN = 8 * FINDING_COLUMNS


def evaluate(model: Model, dataset: Dataset, devices: Devices, out: Path) -> Scores:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    test = open_split(dataset, "test")
    predictions = predict_all(test, Predictor(model.folder / SERVED).log_probabilities)
    _report_mistakes(predictions, test, dataset.class_titles, out / REPORT)
    write_report(predictions, model, dataset, out / REPORT)
    scores = predictions.scores("test")
    emit(Metrics(scores.metrics))
    if not scores.beats_baseline:
        accuracy, baseline = scores.metrics["test_accuracy"], scores.metrics["baseline_accuracy"]
        warn(
            f"The model does not beat the baseline: it gets {accuracy:.1%} of the test examples right, "
            f"and always predicting the commonest class gets {baseline:.1%}."
        )
    return scores


def evaluation_set(files: dict[Role, Files], data: Data, dataset: Dataset, devices: Devices) -> EvaluationSet:
    """Return the test set for the gate. Each model reads the original files with its own preprocessing."""
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    test = open_split(dataset, "test")
    # Both models must take every image that `prepare` took, today or under an earlier limit.
    os.environ[MAX_PIXELS_VARIABLE] = str(sys.maxsize)
    wanted = set(test.digests)
    found = {
        example.digest: example
        for source in files.values()
        for example in find_examples(source, data)
        if example.digest in wanted
    }

    def as_files(rows: Rows) -> pd.DataFrame:
        return pd.DataFrame({"image": [_as_file(found[test.digests[row]]) for row in rows]})

    def score_model(model: RegisteredModel, rows: Rows) -> ExampleScores:
        outputs = cached_outputs(
            model,
            test.digests,
            rows,
            lambda missing: predict_rows(model, missing, as_files, BATCH_SIZE, may_refuse=True),
        )
        classes, refused = model.metadata["classes"], rows[np.isnan(outputs).any(axis=1)]
        if len(refused) == len(rows):
            predict_rows(model, rows[:1], as_files, 1)  # Raises the model's own reason.
        if len(refused):
            # Else one image in a format or a range that is new to the champion would keep it for ever.
            classes, outputs = refusals_as_mistakes(classes, outputs)
            warn(
                f"The champion refuses {len(refused):,} of {len(rows):,} test images, which count as "
                f"its mistakes: {list_some(test.names[row] for row in refused)}."
            )
        return score_examples(classes, Predictions(test.labels[rows], outputs), dataset.classes)

    return EvaluationSet.of(dataset, score_model)


def audit(model: Path, dataset: Dataset, features: Dataset | None, sheet: Path) -> Audit:
    """Find labels that look wrong, and plot the likeliest of them in `sheet`."""
    predictor, splits = RegisteredModel(model).load(), {split: open_split(dataset, split) for split in SPLITS}

    def predict(split: Split) -> np.ndarray:
        return predict_all(splits[split], predictor.log_probabilities).log_probabilities

    embedded = None
    if features:
        embedded = np.concatenate([open_features(features, split).features for split in SPLITS[:2]])
    result, positions = audit_labels(dataset, predict, embedded)
    pixels = [image for split in SPLITS for image in splits[split].pixels]
    if shown := [pixels[position] for position in positions[:MAX_FINDINGS_SHOWN]]:
        _plot_findings(result, shown, dataset, sheet)
    return result


def _report_mistakes(predictions: Predictions, test: PixelSplit, titles: list[str], report: Path) -> None:
    mistakes = predictions.confident_mistakes(MAX_MISTAKES_SHOWN)
    rows = max(math.ceil(len(mistakes) / MISTAKE_COLUMNS), 1)
    table = []
    with saving_figure(report / "mistakes.png", 2 * MISTAKE_COLUMNS, 2.4 * rows + 0.3) as figure:
        figure.suptitle("The most confident mistakes" if mistakes else "No mistakes on the test split")
        for position, (row, probability) in enumerate(mistakes, 1):
            truth, predicted = titles[predictions.labels[row]], titles[predictions.predicted[row]]
            axes = figure.add_subplot(rows, MISTAKE_COLUMNS, position)
            axes.imshow(test.pixels[row], cmap="gray", vmin=0, vmax=255)
            caption = f"true: {shorten(truth, 18)}\npred: {shorten(predicted, 16)} {probability:.0%}"
            axes.set_title(caption, size=9)
            axes.set_axis_off()
            file, rounded = test.names[row], round(probability, 4)
            table.append({"file": file, "true": truth, "said": predicted, "probability": rounded})
    if table:
        write_table(report, "mistakes", table)


def _as_file(example: Example) -> bytes:
    if isinstance(content := example.content, Path):
        return read_unchanged(content, example.digest)
    return content if isinstance(content, bytes) else as_png(content)


def _plot_findings(result: Audit, images: list[np.ndarray], dataset: Dataset, sheet: Path) -> None:
    titles = dict(zip(dataset.classes, dataset.class_titles, strict=True))
    rows = math.ceil(len(images) / FINDING_COLUMNS)
    with saving_figure(sheet, 2 * FINDING_COLUMNS, 2.8 * rows + 0.3) as figure:
        figure.suptitle(f"Labels that look wrong: the first {len(images)} of {len(result.findings):,}")
        for position, (image, finding) in enumerate(zip(images, result.findings, strict=False), 1):
            caption = [
                shorten(finding.input, 26),
                f"label: {shorten(titles[finding.label], 18)}",
                f"suggested: {shorten(titles[finding.suggested], 14)}",
                f"{finding.split}, score {finding.score:.2f}",
            ]
            axes = figure.add_subplot(rows, FINDING_COLUMNS, position)
            axes.imshow(image, cmap="gray", vmin=0, vmax=255)
            axes.set_title("\n".join(caption), size=8)
            axes.set_axis_off()
