"""The default `signature` of a model on a table, and how `trainshed predict` reads its rows."""

import functools
from pathlib import Path
from typing import Any

from trainshed.cache.atomic import read_json
from trainshed.data.formats.tables import is_table
from trainshed.errors import InputError, list_some
from trainshed.problems.inputs import list_wanted_files
from trainshed.problems.interface import (
    CLASSIFIER_FIELDS,
    CLASSIFIER_OUTPUTS,
    Inputs,
    Item,
    Request,
    Signature,
)

BATCH_SIZE = 1024
OUTPUTS = {
    "classification": CLASSIFIER_OUTPUTS,
    "regression": {"prediction": "double"},
    "multilabel": {"labels": "string[]", "probabilities": "double[]"},
}
FIELDS = {
    "classification": CLASSIFIER_FIELDS,
    "regression": ("input", "prediction"),
    "multilabel": ("input", "labels"),
}


def signature(model_dir: Path) -> Signature:
    description = read_json(model_dir / "model.json")
    reader, classes = description["reader"], description["classes"]
    types = {name: kind if isinstance(kind, str) else "category" for name, kind in reader["columns"].items()}
    metadata = {"task": description["task"], "target": reader["target"], "columns": types}
    metadata |= {"day_first": reader["day_first"]} if "day_first" in reader else {}
    return Signature(
        # Only the names: MLflow would refuse 3 for a float, and an empty cell among integers.
        inputs=dict.fromkeys(types, "any"),
        outputs=OUTPUTS[description["task"]],
        example=reader["example"],
        metadata=metadata | ({"classes": classes} if classes else {}),
    )


def read_inputs(request: Request) -> Inputs:
    """Return an item for each row of a table, of a folder's tables, or of what `read` makes of the input."""
    # A dry run imports this module, and should not wait for pandas.
    from trainshed.data.formats.cell_types import with_types
    from trainshed.data.formats.cells import FAULT, join_cells, read_cells
    from trainshed.problems.defaults.reading import as_frame

    types: dict[str, str] = request.metadata["columns"]
    if (path := request.path) is None:
        raise InputError("This model does not answer questions. Give it a table.")
    if request.read:
        tables = {path: as_frame(request.read(path))}
    else:
        names = list_wanted_files(path, lambda file: is_table(file.name), "tables") if path.is_dir() else [""]
        tables = {path / name: read_cells(path / name, str(path / name), next(iter(types))) for name in names}
    for file, table in tables.items():
        if missing := [name for name in types if name not in table]:
            raise InputError(f"{file} lacks the column(s) {list_some(missing, 10)}, which the model needs.")
    table = join_cells(list(tables.values()))
    if not request.read:
        numbers, dates = (
            [name for name, kind in types.items() if kind.lower().startswith(starts)]
            for starts in (("int", "uint", "float"), "datetime")
        )
        table = with_types(table, request.metadata.get("day_first"), numbers, dates)
    cells = table[list(types)].astype(object)
    rows = cells.where(cells.notna(), None).itertuples(name=None)
    faults = table[FAULT] if FAULT in table else [None] * len(table)
    items = (
        Item({"input": place}, functools.partial(_row, dict(zip(types, values, strict=True)), fault))
        for (place, *values), fault in zip(rows, faults, strict=True)
    )
    return Inputs(items, len(table), BATCH_SIZE, FIELDS[request.metadata["task"]])


def _row(cells: dict[str, Any], fault: object) -> dict[str, Any]:
    if isinstance(fault, str):
        raise InputError(fault)
    return cells
