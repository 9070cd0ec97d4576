"""What goes into a registered model that answers questions."""

from pathlib import Path

from trainshed.problems import Packaging
from trainshed.qa import standalone
from trainshed.records import SERVED, Model
from trainshed.store.atomic import read_json

EXAMPLE = {"question": ["When does the ferry leave?"], "context": ["The ferry to the island leaves at noon."]}


def package(model: Model) -> Packaging:
    description = read_json(model.folder / SERVED / "model.json")
    return Packaging(
        code=Path(standalone.__file__).parent,
        data=model.folder / SERVED,
        inputs={"question": "string", "context": "string"},
        outputs={"answer": "string", "score": "double", "start": "long", "end": "long"},
        example=EXAMPLE,
        libraries=["numpy", "pandas", "tokenizers", "torch", "transformers"],
        metadata={key: description[key] for key in ("base_model", "window", "stride", "max_passage_chars")},
    )
