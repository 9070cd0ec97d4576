"""Scores an image classifier on the original files, and shows its mistakes and an audit's findings."""

import math
import os
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trainshed.cache.home import cache_folder
from trainshed.data.images.layout import Example, find_examples, read_unchanged
from trainshed.data.prepared import PixelSplit, open_split, reader_settings
from trainshed.data.reuse import feature_cache
from trainshed.engines.batches import Rows
from trainshed.events import listening
from trainshed.plotting import saving_figure, shorten
from trainshed.problems.classification.audit import Audit
from trainshed.problems.classification.metrics import Predictions
from trainshed.problems.classification.scorer import ClassificationScorer
from trainshed.problems.images.frozen_head import load_head
from trainshed.problems.scorer import Outputs, Servable
from trainshed.serving.image_reader import MAX_PIXELS_VARIABLE, Reader
from trainshed.serving.pixels import as_png

MISTAKE_COLUMNS = 6
MAX_MISTAKES_SHOWN = 3 * MISTAKE_COLUMNS
FINDING_COLUMNS = 8
MAX_FINDINGS_SHOWN = 8 * FINDING_COLUMNS


class Scorer(ClassificationScorer):
    batch_size = 64
    input_name = "file"
    reuses_outputs = True

    @cached_property
    def images(self) -> PixelSplit:
        return open_split(self.dataset, self.split)

    def inputs(self, rows: Rows) -> pd.DataFrame:
        if not self.scoring.files:  # An export is checked without the source.
            pixel_range = Reader.of(reader_settings(self.dataset)).pixel_range
            as_file = as_png if pixel_range.takes_8_bit else pixel_range.as_tiff
            return pd.DataFrame({"image": list(map(as_file, self.images.pixels[rows]))})
        return pd.DataFrame({"image": [_as_file(self._originals[self.examples[row].digest]) for row in rows]})

    def outputs_at_hand(self, model: Servable) -> dict[int, Any]:
        """Put the features that `embed` has made through a frozen backbone's head."""
        if not (head := load_head(model.data)):
            return {}
        keys, cache = self.images.pixel_digests, feature_cache(str(head["features"]), len(head["weights"]))
        with cache.reusing(list((cache_folder() / "embed").glob("*")), keys) as find:
            found = {
                row: np.frombuffer(each, np.float32) for row, key in enumerate(keys) if (each := find(key))
            }
        logits = np.reshape(list(found.values()), (-1, len(head["weights"]))) @ head["weights"] + head["bias"]
        logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        return dict(zip(found, logs.astype(np.float32), strict=True))

    def predict_prepared(self, predictor: Any, rows: Rows) -> Outputs:
        return np.asarray(predictor.log_probabilities(np.asarray(self.images.pixels[rows])))

    def report_mistakes(self, predictions: Predictions, folder: Path) -> None:
        super().report_mistakes(predictions, folder)
        mistakes, titles = predictions.confident_mistakes(MAX_MISTAKES_SHOWN), self.dataset.class_titles
        rows = max(math.ceil(len(mistakes) / MISTAKE_COLUMNS), 1)
        with saving_figure(folder / "mistakes.png", 2 * MISTAKE_COLUMNS, 2.4 * rows + 0.3) as figure:
            figure.suptitle("The most confident mistakes" if mistakes else "No mistakes on the test split")
            for position, (row, probability) in enumerate(mistakes, 1):
                truth, predicted = titles[predictions.labels[row]], titles[predictions.predicted[row]]
                axes = figure.add_subplot(rows, MISTAKE_COLUMNS, position)
                axes.imshow(self.images.pixels[row], cmap="gray", vmin=0, vmax=255)
                caption = f"true: {shorten(truth, 18)}\npred: {shorten(predicted, 16)} {probability:.0%}"
                axes.set_title(caption, size=9)
                axes.set_axis_off()

    def plot_findings(self, audit: Audit, examples: list[tuple[Any, int]], sheet: Path) -> None:
        if not (images := [scorer.images.pixels[row] for scorer, row in examples[:MAX_FINDINGS_SHOWN]]):
            return
        titles = dict(zip(self.dataset.classes, self.dataset.class_titles, strict=True))
        rows = math.ceil(len(images) / FINDING_COLUMNS)
        with saving_figure(sheet, 2 * FINDING_COLUMNS, 2.8 * rows + 0.3) as figure:
            figure.suptitle(f"Labels that look wrong: the first {len(images)} of {len(audit.findings):,}")
            for position, (image, finding) in enumerate(zip(images, audit.findings, strict=False), 1):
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

    @cached_property
    def _originals(self) -> dict[str, Example]:
        # Every model must take each image that `prepare` took, today or under an earlier limit.
        os.environ[MAX_PIXELS_VARIABLE] = str(sys.maxsize)
        wanted = {row.digest for row in self.examples}
        with listening(lambda event: None):  # `prepare` has already warned about these files.
            found = (
                each
                for files in self.scoring.files.values()
                for each in find_examples(files, self.scoring.data)
            )
            return {example.digest: example for example in found if example.digest in wanted}


def _as_file(example: Example) -> bytes:
    if isinstance(content := example.content, Path):
        return read_unchanged(content, example.digest)
    return content if isinstance(content, bytes) else as_png(content)
