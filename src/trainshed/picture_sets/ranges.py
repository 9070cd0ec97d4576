"""Chooses the range of pixel values from the training images that have more than 8 bits."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from trainshed.classification.files import reader_settings
from trainshed.errors import some_of
from trainshed.events import Caution, Note, emit
from trainshed.picture_sets.depth import Extent, PixelRange
from trainshed.picture_sets.reader import Reader
from trainshed.records import Dataset

FORMAT = 2  # Of a model.json whose reader has a range.
MIN_CLASS_SIZE = 5  # A smaller class cannot tell its odd images from its usual ones.
MIN_PEAKS = (1 / 8, 1 / 64, 1 / 512)  # As fractions of the range. They are few, so the choice rarely changes.
DARK = 1 / 16
WHOLE_RANGES = ((0, 1), (0, 2**8), (0, 2**16))  # Every tool converts these to 8 bits as the reader does.


def choose_range(extents: Mapping[tuple[str, str], Extent], has_8_bit: bool) -> PixelRange:
    """Return a round range that covers each class but for its odd images. The keys are label and name."""
    if not extents:
        return PixelRange()
    classes = defaultdict(list)
    for (label, _), extent in extents.items():
        classes[label].append(extent)
    # Each class counts apart, since a rare one may be rare for being bright or dark.
    groups = [list(extents.values()), *(each for each in classes.values() if len(each) >= MIN_CLASS_SIZE)]
    low, high = _round_outwards(
        min(_usual([extent.low for extent in group])[0] for group in groups),
        max(_usual([extent.high for extent in group])[-1] for group in groups),
    )
    width = high - low
    peaks = [peak for group in groups for peak in _usual([extent.peak for extent in group if extent.peak])]
    faintest = min(peaks, default=width)
    min_peak = next((width * fraction for fraction in MIN_PEAKS if 2 * width * fraction <= faintest), 0)
    chosen = PixelRange(low, high, min_peak, has_8_bit or (low, high) in WHOLE_RANGES)
    emit(Note(f"{len(extents):,} training image(s) have more than 8 bits, and are scaled from {chosen}"))
    if dark := [name for (_, name), each in extents.items() if min_peak <= each.peak < DARK * width]:
        emit(
            Caution(
                f"{len(dark):,} training image(s) come out nearly black in the range {chosen}: "
                f"{some_of(sorted(dark))}. If they are on another scale, convert all to one."
            )
        )
    return chosen


def settings_of(reader: Reader) -> dict[str, Any]:
    """Return the reader as JSON. The default range is left out, as it is in the models of 0.1.0."""
    settings = asdict(reader)
    if reader.pixel_range == PixelRange():
        del settings["pixel_range"]
    return settings


def describe_reader(dataset: Dataset) -> dict[str, Any]:
    """Return the reader's part of model.json."""
    reader = reader_settings(dataset)
    return {"reader": reader, "format": FORMAT} if "pixel_range" in reader else {"reader": reader}


def give_same_pixels(one: Reader, other: Reader) -> bool:
    """Return whether two readers agree on every image that both take."""
    first, second = (
        replace(each, pixel_range=PixelRange(each.pixel_range.low, each.pixel_range.high))
        for each in (one, other)
    )
    return first == second


def _usual(values: list[float]) -> list[float]:
    """Sort the values, and drop two and 2% more from each end."""
    odd = max(0, min(2 + len(values) // 50, (len(values) - 1) // 4))
    return sorted(values)[odd : len(values) - odd]


def _round_outwards(low: float, high: float) -> tuple[float, float]:
    """Round by powers of two, so that one more image seldom changes the range and every row with it."""
    if low == high:
        low, high = min(low, 0), max(high, 0)
    if 0 <= low <= high / 2:
        return 0, _power_of_two(high or 1)
    step = _power_of_two(high - low) / 4
    return math.floor(low / step) * step, math.ceil(high / step) * step


def _power_of_two(value: float) -> float:
    return 2.0 ** math.ceil(math.log2(value))
