"""The handwritten digits that ship inside scikit-learn (UCI, by E. Alpaydin and C. Kaynak)."""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from trainshed.data.formats.idx import write_idx

FULL_INK = 16
SIDE = 8


def write_digits(folder: Path) -> None:
    # `load_digits` reads this file too, but takes a second to import.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(file), delimiter=",")
    images = np.round(rows[:, :-1].reshape(-1, SIDE, SIDE) * 255 / FULL_INK)
    write_idx(folder / "train-images-idx3-ubyte", images.astype(np.uint8))
    write_idx(folder / "train-labels-idx1-ubyte", rows[:, -1].astype(np.uint8))
