"""The files of a prepared data set of classes."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from trainshed.records import Dataset, Split
from trainshed.store.atomic import read_json

READER_FILE = "reader.json"


def index_file(folder: Path, split: Split) -> Path:
    return folder / f"{split}.json"


def features_file(folder: Path, split: Split) -> Path:
    return folder / f"{split}.features"


def mapped_rows(file: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray[Any]:
    # An empty file cannot be mapped.
    return np.asarray(np.memmap(file, dtype, "r", shape=shape)) if shape[0] else np.empty(shape, dtype)


def reader_settings(dataset: Dataset) -> dict[str, Any]:
    return read_json(dataset.folder / READER_FILE)
