"""The files of a prepared set of jets: a row of float32 for each real particle, jet after jet."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.cache.atomic import read_json
from trainshed.data.prepared import features_file, index_file, map_rows
from trainshed.records import Dataset, Split


def raw_test_file(folder: Path) -> Path:
    """Return the file of test jets in the source's columns, from which a champion makes its own features."""
    return folder / "test.particles"


class Jets:
    """One prepared split, whose features are mapped from disk."""

    def __init__(self, dataset: Dataset, split: Split) -> None:
        index = read_json(index_file(dataset.folder, split))
        self.labels = np.array(index["labels"], np.int64)
        self.weights = np.array(index["weights"], np.float64)
        self.counts = np.array(index["counts"], np.int32)
        self.digests: list[str] = index["digests"]
        self._starts = self.counts.cumsum(dtype=np.int64) - self.counts
        shape = (int(self.counts.sum(dtype=np.int64)), *dataset.example_shape)
        self.features = map_rows(features_file(dataset.folder, split), np.float32, shape)

    def take(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """Return these jets' particles, jet after jet, and how many each has."""
        counts = self.counts[rows]
        shifts = self._starts[rows] - (counts.cumsum() - counts)
        return self.features.take(np.arange(counts.sum()) + np.repeat(shifts, counts), axis=0), counts
