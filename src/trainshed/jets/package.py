"""What goes into a registered jet tagger."""

from pathlib import Path

import numpy as np

from trainshed.jets import standalone
from trainshed.problems import Packaging
from trainshed.records import SERVED, Model
from trainshed.store.atomic import read_json

# Made up, so that none of the user's jets travels with the model: a pion and a photon.
EXAMPLE = [[300.0, 0.1, 1.0, 211.0], [200.0, 0.2, 1.1, 22.0]]


def package(model: Model) -> Packaging:
    description = read_json(model.folder / SERVED / "model.json")
    reader = description["reader"]
    particles = [np.resize(particle, reader["columns"]) for particle in EXAMPLE]
    return Packaging(
        code=Path(standalone.__file__).parent,
        data=model.folder / SERVED,
        # A schema would hold callers to one float type and one padded length, or check each number in Python.
        inputs=None,
        outputs={"label": "string", "probability": "double", "probabilities": "double[]"},
        example=np.array([[*particles, [reader["pad_value"]] * reader["columns"]]]),
        libraries=["numpy", "pandas", "tensorflow"],
        metadata={"classes": description["classes"], **reader},
    )
