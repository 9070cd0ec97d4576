"""Tables in which each row names a file and gives its label."""

import posixpath
import re
import sys
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from trainshed.errors import InputError
from trainshed.formats.rows import Columns, Row, read_items
from trainshed.formats.text import SURROGATE

# A table may have several of these, as in id,file_name,path. The first says the most.
PLACES = {
    "path": ("paths", "filepath", "file_path", "filepaths", "image_path", "img_path", "full_path"),
    "file": (
        "filename",
        "file_name",
        "fname",
        "image",
        "image_name",
        "image_file",
        "img",
        "photo",
        "picture",
    ),
    "id": ("image_id", "img_id"),
}
OTHERS = {"label": ("labels", "class", "class_name", "category", "target"), "split": ("set", "subset")}
COLUMNS = Columns(
    required=["label"],
    optional=[*PLACES, "split"],
    also_called={other: name for name, others in (PLACES | OTHERS).items() for other in others},
    one_of=list(PLACES),
)
NO_VALUE = {"NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "\\N"}  # As R, Excel and databases export it.


@dataclass(frozen=True, slots=True)
class Labelled:
    path: str
    label: str  # Empty where the row has none, and so is the split.
    split: str
    where: str


def read_labels(table: Path, name: str) -> list[Labelled]:
    rows = list(map(_labelled, read_items(table, name, COLUMNS)))
    if not rows:
        raise InputError(f"{name} has no rows under its header.")
    return rows


def path_in(cell: str) -> str:
    """The table may have been written on Windows."""
    return posixpath.expanduser(cell.strip().replace("\\", "/"))


def _labelled(row: Row) -> Labelled:
    if not isinstance(row.value, dict):
        raise InputError(f'{row.where} should be one object, as in {{"path": "1.jpg", "label": "cat"}}.')
    cells = {name: cell_text(value, name, row) for name, value in COLUMNS.pick(row.value, row.where).items()}
    place = next((cells[name] for name in PLACES if name in cells), "")
    if not place:
        raise InputError(f"{row.where} has no path. Fill it in, or remove the row.")
    path = posixpath.normpath(path_in(place))
    label = plain_label(cells.get("label", ""))
    return Labelled(path, sys.intern(label), sys.intern(cells.get("split", "")), row.where)


def plain_label(label: str) -> str:
    """pandas writes 1 as 1.0 as soon as one of the column is missing, and NumPy as 1.000e+00."""
    if re.fullmatch(r"-?\d\.\d+e\+0\d", label) and float(label).is_integer():
        return str(int(float(label)))
    return re.sub(r"^(-?\d+)\.0{1,2}$", r"\1", unicodedata.normalize("NFC", label))


def cell_text(value: object, column: str, row: Row) -> str:
    if not isinstance(value, str | int | float | None) or "\0" in str(value) or SURROGATE.search(str(value)):
        raise InputError(f"{row.where}: its {column} should be one text or number, not {value!r:.60}.")
    text = "" if value is None else str(value).strip()
    return "" if text in NO_VALUE else text
