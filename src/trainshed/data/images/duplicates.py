"""Finds re-encoded and resized copies: thumbnails propose a few candidates, and the pixels decide.

Differences are in grey levels, of 255. benchmarks/copies.py measures what the thresholds find.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trainshed.data.prepared import Images
from trainshed.data.splits import COPY_ORDER
from trainshed.records import Split

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]

THUMBNAIL_SIZE = 8
MAX_CANDIDATES = 3  # For each image and split, so that thousands of similar frames cost no more than a few.
MAX_VALUES = 2**22  # In one temporary array.
MAX_ERROR = 0.07  # As a fraction of the image's contrast. Distinct digits and solar cells start at 0.09.
MAX_COLOUR_ERROR = 30  # JPEG keeps colour far less exactly than brightness.
LUMA = np.array([299, 587, 114])


def find_near_copies(
    pixels: Mapping[Split, Images],
    thumbnails_of: Mapping[Split, Floats],
    digests: Mapping[Split, Sequence[str]],
) -> dict[str, str]:
    """Map each held-out image's digest to that of its earliest edited copy, if one is before it."""
    # Exact copies count once, or they would crowd out the other candidates.
    first: dict[str, tuple[Split, int]] = {}
    for split in COPY_ORDER:
        for row, digest in enumerate(digests[split]):
            first.setdefault(digest, (split, row))
    keys, places = list(first), list(first.values())
    rows = {split: [row for home, row in places if home == split] for split in COPY_ORDER}
    thumbnails = np.concatenate([thumbnails_of[split][rows[split]] for split in COPY_ORDER])

    def image(index: int) -> Pixels:
        split, row = places[index]
        return np.asarray(pixels[split][row])

    originals: dict[int, int] = {}
    held_out = np.arange(len(rows["train"]), len(keys))
    for start, stop in pairwise(np.cumsum([0, *map(len, rows.values())])):
        queries = np.setdiff1d(held_out[held_out > start], list(originals))
        for index, earlier in _candidates(thumbnails, queries, np.arange(start, stop)):
            if index not in originals and are_copies(image(index), image(earlier)):
                originals[index] = earlier
    for index in sorted(originals):  # A copy of a copy has the same original.
        originals[index] = originals.get(originals[index], originals[index])
    return {keys[index]: keys[original] for index, original in originals.items()}


def are_copies(one: Pixels, other: Pixels) -> bool:
    """Return whether two images differ only as compression and resampling make them differ."""
    images = [Image.fromarray(each[..., 0] if each.shape[2] == 1 else each) for each in (one, other)]
    greys = [image.convert("F") for image in images]
    a, b = _shrink(greys, 16)
    # A blank image has no contrast, so it is a copy of nothing.
    if np.sqrt(np.mean((a - b) ** 2)) >= MAX_ERROR * min(a.std(), b.std()):
        return False
    for size in (32, 64, 128):
        pair = _shrink(greys, size)
        error, ranges = np.abs(pair[0] - pair[1]), _local_range(pair)
        edges, blur = ranges.min(axis=0), abs(ranges[0].mean() - ranges[1].mean())
        # Edits err more at a finer scale, at edges that both images have, and if one is blurred.
        # An added or a moved object exceeds that.
        if (error - edges / 4).max() > size / 16 * (5 + 2 * blur):
            return False
        # Independent noise differs nearly everywhere, on flat ground too.
        if size <= 64 and np.mean(error - edges / 6 > 1) > 0.5:
            return False
        if size >= len(one):
            break
    return bool(np.ptp(_shrink(images, 16), axis=0).max() <= MAX_COLOUR_ERROR)


def _shrink(images: Sequence[Image.Image], size: int) -> Floats:
    size = min(size, images[0].width)
    return np.array([image.resize((size, size), Image.Resampling.BOX) for image in images], np.float32)


def _local_range(images: Floats) -> Floats:
    """Return the highest less the lowest value of the 3 x 3 pixels around each pixel."""
    extremes = []
    for extreme in (np.maximum, np.minimum):
        values = images
        for _ in range(2):
            before, values = values, values.copy()
            extreme(values[:, 1:], before[:, :-1], out=values[:, 1:])
            extreme(values[:, :-1], before[:, 1:], out=values[:, :-1])
            values = values.swapaxes(1, 2)
        extremes.append(values)
    return extremes[0] - extremes[1]


def make_thumbnails(pixels: Images) -> Floats:
    """Return rows of whole grey levels, whose distances are exact in float32 and so equal on any machine."""
    count, size, _, channels = pixels.shape
    side, step = min(THUMBNAIL_SIZE, size), max(1, MAX_VALUES // (size * size * channels))
    bands = np.array_split(np.arange(size), side)
    weights = LUMA if channels == 3 else np.ones(1, int)
    widths = [len(band) for band in bands]
    areas = np.outer(widths, widths) * weights.sum()
    thumbnails = np.empty((count, side, side), np.float32)
    for start in range(0, count, step):
        strips = np.array_split(pixels[start : start + step], side, axis=1)
        sums = np.stack([strip.sum(axis=1, dtype=np.uint32) for strip in strips], axis=1)
        blocks = np.add.reduceat(sums, [band[0] for band in bands], axis=2)
        thumbnails[start : start + step] = np.rint(blocks @ weights / areas)
    return thumbnails.reshape(count, side * side)


def _candidates(
    thumbnails: Floats, queries: NDArray[np.intp], among: NDArray[np.intp]
) -> Iterator[tuple[int, int]]:
    """Yield each query with its nearest earlier thumbnails, if they are near enough, the earliest first."""
    # Thumbnails are at least as far apart as their means, so only a window of brightness is searched.
    means = thumbnails.mean(axis=1)
    queries, among = (each[np.argsort(means[each], kind="stable")] for each in (queries, among))
    known, known_means = thumbnails[among], means[among]
    norms = np.einsum("ij,ij->i", known, known)
    step = max(1, min(256, MAX_VALUES // max(1, len(among))))
    for start in range(0, len(queries), step):
        batch = queries[start : start + step]
        wanted = thumbnails[batch]
        radius = MAX_ERROR * wanted.std(axis=1) + 0.5  # The half is for rounding.
        low, high = np.searchsorted(known_means, [min(means[batch] - radius), max(means[batch] + radius)])
        if low == high:
            continue
        distances = (-2 * wanted) @ known[low:high].T
        distances += norms[low:high]
        if among[low:high].max() >= batch.min():
            distances[among[low:high] >= batch[:, None]] = np.inf
        limits = radius**2 * wanted.shape[1] - (wanted**2).sum(axis=1)
        pairs: list[tuple[int, int]] = []
        for _ in range(MAX_CANDIDATES):
            nearest = np.arange(len(batch)), distances.argmin(axis=1)
            near = distances[nearest] <= limits
            pairs += zip(batch[near].tolist(), among[low + nearest[1][near]].tolist(), strict=True)
            distances[nearest] = np.inf
        yield from sorted(pairs)
