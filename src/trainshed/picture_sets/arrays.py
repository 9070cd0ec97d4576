"""The files of a prepared data set."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.classification.files import index_file, mapped_rows
from trainshed.records import Dataset, Split
from trainshed.store.atomic import read_json


def pixels_file(folder: Path, split: Split) -> Path:
    """Rows of raw bytes with no header, so that they can be appended as they are decoded."""
    return folder / f"{split}.pixels"


@dataclass(frozen=True)
class Prepared:
    pixels: NDArray[np.uint8]
    labels: NDArray[np.int64]
    names: list[str]
    digests: list[str]


def open_split(dataset: Dataset, split: Split) -> Prepared:
    index = read_json(index_file(dataset.folder, split))
    shape = (dataset.sizes[split], *dataset.example_shape)
    pixels = mapped_rows(pixels_file(dataset.folder, split), np.uint8, shape)
    return Prepared(pixels, np.array(index["labels"], np.int64), index["names"], index["digests"])
