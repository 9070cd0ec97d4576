"""What goes into a registered image classifier."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

from trainshed.images import standalone
from trainshed.picture_sets.png import as_png
from trainshed.picture_sets.reader import Reader
from trainshed.problems import Packaging
from trainshed.records import SERVED, Model
from trainshed.store.atomic import read_json


def package(model: Model) -> Packaging:
    description = read_json(model.folder / SERVED / "model.json")
    # Drawn, so that none of the user's pictures travels with the model.
    pixels = np.asarray(Image.radial_gradient("L").resize((32, 32)))
    pixel_range = Reader.of(description["reader"]).pixel_range
    example, metadata = as_png(pixels), {"classes": description["classes"]}
    if not pixel_range.takes_8_bit:
        example, metadata["pixel_range"] = pixel_range.as_tiff(pixels), asdict(pixel_range)
    return Packaging(
        code=Path(standalone.__file__).parent,
        data=model.folder / SERVED,
        inputs={"image": "binary"},
        outputs={"label": "string", "probability": "double", "probabilities": "double[]"},
        example={"image": [example]},
        libraries=["numpy", "pandas", "PIL", "pillow_heif", "tensorflow"],
        metadata=metadata,
    )
