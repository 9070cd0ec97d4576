"""What goes into a registered generator."""

from pathlib import Path

from trainshed.generation import standalone
from trainshed.problems import Packaging
from trainshed.records import SERVED, Model
from trainshed.store.atomic import read_json


def package(model: Model) -> Packaging:
    classes = read_json(model.folder / SERVED / "model.json")["classes"]
    return Packaging(
        code=Path(standalone.__file__).parent,
        data=model.folder / SERVED,
        inputs={"label": "any", "seed": "long"},  # So that the class "7" may be asked for as 7.
        outputs={"image": "binary"},
        example={"label": classes[:1], "seed": [0]},
        libraries=["numpy", "pandas", "PIL", "tensorflow"],
        metadata={"draws": classes},
    )
