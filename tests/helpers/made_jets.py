"""Made-up jets. Class 1 is narrower, and has no more particles, so a model can beat counting."""

import numpy as np

from support import prepared_by
from trainshed.problems.jets.data import prepare
from trainshed.problems.jets.settings import Data

IDS = [22, 211, -211, 321, 130, 2212, -11, 3122]


def make_jets(count=120, seed=0, longest=9):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    jets = np.zeros((count, longest, 4))
    for jet, label in zip(jets, labels, strict=True):
        size, axis = random.integers(2, longest + 1), random.uniform([-1, 0], [1, 2 * np.pi])
        jet[:size, 0] = random.uniform(1, 100, size)
        jet[:size, 1:3] = axis + random.normal(0, 0.03 if label else 0.9, (size, 2))
        jet[:size, 2] %= 2 * np.pi
        jet[:size, 3] = random.choice(IDS, size)
    return jets, labels


def write_jets(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **(arrays or dict(zip("Xy", make_jets(), strict=True))))
    return path


def prepared_jets(source, scratch, **settings):
    return prepared_by(prepare, Data(problem="trainshed.jets", source=str(source), **settings), scratch)
