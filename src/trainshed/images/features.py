"""The files of a data set whose rows are a backbone's features."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.classification.files import index_file
from trainshed.records import Dataset, Split
from trainshed.store.atomic import read_json


def features_file(folder: Path, split: Split) -> Path:
    return folder / f"{split}.features"


@dataclass(frozen=True)
class Embedded:
    features: NDArray[np.float32]
    labels: NDArray[np.int64]
    digests: list[str]


def open_features(dataset: Dataset, split: Split) -> Embedded:
    index = read_json(index_file(dataset.folder, split))
    shape = (dataset.sizes[split], *dataset.example_shape)
    # An empty file cannot be mapped.
    features = (
        np.memmap(features_file(dataset.folder, split), np.float32, "r", shape=shape)
        if shape[0]
        else np.empty(shape, np.float32)
    )
    return Embedded(features, np.array(index["labels"], np.int64), index["digests"])
