"""Finds the images whose labels are probably wrong, and shows them on a contact sheet."""

import math
from pathlib import Path

import numpy as np

from trainshed.classification.audit import audit_labels
from trainshed.classification.plots import shorten
from trainshed.images.features import open_features
from trainshed.images.scores import answer_all
from trainshed.picture_sets.arrays import open_split
from trainshed.pictures import picture
from trainshed.problems import Audit
from trainshed.records import SPLITS, Dataset, Split
from trainshed.served import Served

COLUMNS = 8
MAX_SHOWN = 8 * COLUMNS


def audit(model: Path, dataset: Dataset, features: Dataset | None, sheet: Path) -> Audit:
    predictor, splits = Served(model).load(), {split: open_split(dataset, split) for split in SPLITS}

    def predict(split: Split) -> np.ndarray:
        return answer_all(splits[split], predictor.log_probabilities).log_probabilities

    embedded = None
    if features:
        embedded = np.concatenate([open_features(features, split).features for split in SPLITS[:2]])
    result, positions = audit_labels(dataset, predict, embedded)
    pixels = [image for split in SPLITS for image in splits[split].pixels]
    if positions:
        _save_sheet(result, [pixels[position] for position in positions[:MAX_SHOWN]], dataset, sheet)
    return result


def _save_sheet(result: Audit, images: list[np.ndarray], dataset: Dataset, sheet: Path) -> None:
    titles = dict(zip(dataset.classes, dataset.class_titles, strict=True))
    rows = math.ceil(len(images) / COLUMNS)
    with picture(sheet, 2 * COLUMNS, 2.8 * rows + 0.3) as figure:
        figure.suptitle(f"Labels that look wrong: the first {len(images)} of {len(result.findings):,}")
        for place, (image, finding) in enumerate(zip(images, result.findings, strict=False), 1):
            caption = [
                shorten(finding.input, 26),
                f"label: {shorten(titles[finding.label], 18)}",
                f"suggested: {shorten(titles[finding.suggested], 14)}",
                f"{finding.split}, score {finding.score:.2f}",
            ]
            axes = figure.add_subplot(rows, COLUMNS, place)
            axes.imshow(image, cmap="gray", vmin=0, vmax=255)
            axes.set_title("\n".join(caption), size=8)
            axes.set_axis_off()
