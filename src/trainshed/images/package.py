"""What goes into a registered image classifier."""

from pathlib import Path

import numpy as np
from PIL import Image

from trainshed.images import standalone
from trainshed.picture_sets.png import as_png
from trainshed.problems import Packaging
from trainshed.records import SERVED, Model
from trainshed.store.atomic import read_json


def package(model: Model) -> Packaging:
    description = read_json(model.folder / SERVED / "model.json")
    # Drawn, so that none of the user's pictures travels with the model.
    example = as_png(np.asarray(Image.radial_gradient("L").resize((32, 32))))
    return Packaging(
        code=Path(standalone.__file__).parent,
        data=model.folder / SERVED,
        inputs={"image": "binary"},
        outputs={"label": "string", "probability": "double", "probabilities": "double[]"},
        example={"image": [example]},
        libraries=["numpy", "pandas", "PIL", "tensorflow"],
        metadata={"classes": description["classes"]},
    )
