"""Names and opens the files of a prepared data set of classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from trainshed.cache.atomic import read_json
from trainshed.records import Dataset, Split

READER_FILE = "reader.json"
FEATURES = "features.json"  # Beside a frozen backbone's features. It names what made them.
FORMAT = 2  # Of a model.json whose reader has a range.


class StoredImages:
    """Images that lie in several mapped files, in any order. Indexing copies them into an array."""

    def __init__(self, folder: Path, places: Sequence[tuple[str, int]], shape: Sequence[int]) -> None:
        self.shape = len(places), *shape
        files = {
            name: np.asarray(np.memmap(folder / name, np.uint8, "r")).reshape(-1, *shape)
            for name in dict(places)
        }
        self._files = [files[name] for name, _ in places]
        self._numbers, self._rows = [number for _, number in places], np.arange(len(places))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, wanted: Any) -> NDArray[np.uint8]:
        rows = self._rows[wanted]
        images = np.empty((rows.size, *self.shape[1:]), np.uint8)
        for index, row in enumerate(rows.reshape(-1).tolist()):
            images[index] = self._files[row][self._numbers[row]]
        return images if rows.ndim else images[0]


Images = StoredImages | NDArray[np.uint8]


@dataclass(frozen=True)
class PixelSplit:
    """One split's decoded images, with their labels."""

    pixels: StoredImages
    labels: NDArray[np.int64]
    names: list[str]
    digests: list[str]  # Of the files.
    pixel_digests: list[str]


@dataclass(frozen=True)
class FeatureSplit:
    """One split's features from a frozen backbone, with their labels."""

    features: NDArray[np.float32]
    labels: NDArray[np.int64]
    digests: list[str]


def index_file(folder: Path, split: Split) -> Path:
    """Return the path of a split's labels, names and digests."""
    return folder / f"{split}.json"


def pixels_file(folder: Path, split: Split) -> Path:
    """Return the path of those of a split's pixels that lie in no earlier file: raw rows with no header."""
    return folder / f"{split}.pixels"


def features_file(folder: Path, split: Split) -> Path:
    return folder / f"{split}.features"


def map_rows(file: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray[Any]:
    """Map a file of raw rows into memory, read-only."""
    # An empty file cannot be mapped.
    return np.asarray(np.memmap(file, dtype, "r", shape=shape)) if shape[0] else np.empty(shape, dtype)


def open_split(dataset: Dataset, split: Split) -> PixelSplit:
    index = read_json(index_file(dataset.folder, split))
    pixels = StoredImages(dataset.folder, index["places"], dataset.example_shape)
    labels = np.array(index["labels"], np.int64)
    return PixelSplit(pixels, labels, index["names"], index["digests"], index["pixel_digests"])


def open_features(dataset: Dataset, split: Split) -> FeatureSplit:
    index = read_json(index_file(dataset.folder, split))
    shape = (dataset.sizes[split], *dataset.example_shape)
    features = map_rows(features_file(dataset.folder, split), np.float32, shape)
    return FeatureSplit(features, np.array(index["labels"], np.int64), index["digests"])


def reader_settings(dataset: Dataset) -> dict[str, Any]:
    return read_json(dataset.folder / READER_FILE)


def describe_reader(dataset: Dataset) -> dict[str, Any]:
    """Return the reader's part of model.json."""
    reader = reader_settings(dataset)
    return {"reader": reader, "format": FORMAT} if "pixel_range" in reader else {"reader": reader}
