"""The files of a data set whose rows are a backbone's features."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainshed.classification.files import features_file, index_file, mapped_rows
from trainshed.records import Dataset, Split
from trainshed.store.atomic import read_json


@dataclass(frozen=True)
class Embedded:
    features: NDArray[np.float32]
    labels: NDArray[np.int64]
    digests: list[str]


def open_features(dataset: Dataset, split: Split) -> Embedded:
    index = read_json(index_file(dataset.folder, split))
    shape = (dataset.sizes[split], *dataset.example_shape)
    features = mapped_rows(features_file(dataset.folder, split), np.float32, shape)
    return Embedded(features, np.array(index["labels"], np.int64), index["digests"])
