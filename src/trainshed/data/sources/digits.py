"""The handwritten digits that ship inside scikit-learn (UCI, by E. Alpaydin and C. Kaynak)."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from trainshed.data.formats.idx import write_idx

FULL_INK = 16


def write_digits(folder: Path) -> None:
    digits = load_digits()
    write_idx(folder / "train-images-idx3-ubyte", np.round(digits.images * 255 / FULL_INK).astype(np.uint8))
    write_idx(folder / "train-labels-idx1-ubyte", digits.target.astype(np.uint8))
