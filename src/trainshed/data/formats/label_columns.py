"""Reads the labels of a table in which each row names an image or holds one."""

import ast
import functools
import itertools
import posixpath
import re
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import unquote

from trainshed.data.formats.names import (
    FLAGS,
    SPLIT_COLUMNS,
    Columns,
    holds_splits,
    is_split_flag,
    snake_case,
    split_called,
)
from trainshed.data.formats.tables import Row
from trainshed.data.formats.text import SURROGATE
from trainshed.errors import InputError, list_some
from trainshed.records import Split

# A table may have several of these, as in id,file_name,path. The earlier says more.
PATH_NAMES = ("path", "paths", "filepath", "file_path", "filepaths", "image_path", "img_path", "full_path")
FILE_NAMES = (
    *("file", "files", "filename", "filenames", "file_name", "fname"),
    *("image", "images", "image_name", "image_file", "img", "photo", "picture"),
)
ID_NAMES = ("id", "image_id", "img_id")
LABEL_NAMES = (
    *("labels", "label_name", "label_id", "class", "classes", "class_name", "class_id"),
    *("category", "target", "choice"),
)
COLUMNS = Columns(
    {"path": (*PATH_NAMES, *FILE_NAMES, *ID_NAMES), "label": LABEL_NAMES, "split": SPLIT_COLUMNS},
    required=("path", "label"),
    settable=("path", "label", "split"),
)
URL = re.compile(r".*/data/local-files/\?d=(.+)|https?://([^?#]+).*")  # The first is Label Studio's.
METADATA_COLUMN = re.compile(r"(.*_)?(k?fold|group|patient|subject|width|height|size|url|date|time)(_.*)?")
ROW_NUMBER = re.compile(r"|unnamed_\d+|index|index_level_\d+")  # As pandas and R write it.
NO_VALUE = {"NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "\\N"}  # As R, Excel and databases export it.
MAX_GUESSED_NUMBERS = 20  # A column of more whole numbers may be an age or a width.
ONE_LABEL = "No packaged recipe takes more than one for an example"


@dataclass(frozen=True)
class Table:
    """A whole table in memory, by column."""

    name: str
    cells: dict[str, list[Any]]  # By column.
    places: list[str]  # Where each row stands, for messages.
    sheets: list[Split | None]  # The split that each row's sheet is named for.
    is_numbered: bool = False  # It has no header, so its columns are called 1, 2 and so on.

    @classmethod
    def of(
        cls, rows: Iterable[Row], name: str, embed: Callable[[Any, int, str], str] = lambda *_: ""
    ) -> Self:
        """Collect rows. `embed` takes a cell that holds a file, its row and its column, and names it."""
        kept = []
        for number, row in enumerate(rows):
            if not isinstance(row.value, dict):
                example = '{"path": "1.jpg", "label": "cat"}'
                raise InputError(row.fault or f"{row.where} should be one object, as in {example}.")
            for column, cell in row.value.items():
                if isinstance(cell, bytes | dict):
                    row.value[column] = (
                        embed(cell, number, column) if embedded_file(cell) else _reference(cell)
                    )
            kept.append(row)
        header = dict.fromkeys(column for row in kept for column in row.value)
        cells = {column: [row.value.get(column) for row in kept] for column in header}
        return cls(name, cells, [row.where for row in kept], [row.split for row in kept])

    def without_header(self) -> "Table":
        """Return the table with what was taken for its header as its first row."""
        cells = {str(n): [first, *rest] for n, (first, rest) in enumerate(self.cells.items(), 1)}
        return Table(
            self.name, cells, [f"{self.name}, first row", *self.places], self.sheets[:1] + self.sheets, True
        )

    @functools.cached_property
    def texts(self) -> dict[str, list[str]]:
        """The cells as text. A list or an object is empty here."""
        return {column: list(map(_text, cells)) for column, cells in self.cells.items()}


def parse_path(cell: str) -> str:
    """Return the path in a cell, which may have been written on Windows, or be a URL."""
    path = cell.strip().replace("\\", "/")
    if url := URL.fullmatch(path):
        path = unquote(url[1] or url[2])
    return path and posixpath.normpath(posixpath.expanduser(path))


def embedded_file(cell: Any) -> bytes | None:
    """Return the file that a cell embeds. Hugging Face stores one as {"bytes": ..., "path": ...}."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else None


def label_columns(
    table: Table, others: Sequence[str], columns: Columns, paths: Collection[str] = ()
) -> list[str]:
    """Return those of `others` that could be the label's column, or else one-hot columns.

    `paths` are columns that seem to name files, and are taken only by their names.
    """
    if (named := columns.fitting("label", others)) or "label" in columns.given:
        each_class = [columns.called(name, others) for name in columns.given.get("label", "").split(",")]
        return named or [found[0] for found in each_class if all(each_class)]
    rest = [each for each in others if each not in paths and not _is_metadata(each, table.texts[each])]
    if len(rest) > 1:
        return rest if _is_one_hot([table.texts[each] for each in rest]) else []
    numbers = {
        text for column in rest for text in set(table.texts[column]) if normalize_label(text).isdecimal()
    }
    return rest if len(numbers) <= MAX_GUESSED_NUMBERS else []


def read_labels(table: Table, chosen: Sequence[str], columns: Columns) -> list[str]:
    """Return each row's one label from the columns that `label_columns` gave. Empty where it has none."""
    columns.only("label", columns.fitting("label", chosen), table.name)
    rows = _one_hot_rows(table, chosen) if len(chosen) > 1 else map(_as_list, table.cells[chosen[0]])
    labels = []
    for where, row in zip(table.places, rows, strict=True):
        if len(row) > 1:
            raise InputError(f"{where} has several labels: {list_some(map(str, row)):.200}. {ONE_LABEL}.")
        labels.append(sys.intern(normalize_label(cell_text(row[0], "label", where))) if row else "")
    _refuse_joined(dict(zip(reversed(labels), reversed(table.places), strict=True)))
    return labels


def normalize_label(label: str) -> str:
    """Spell a label one way. pandas writes 1 as 1.0 if its column has a gap, and NumPy as 1.000e+00."""
    if not label[:1].isdecimal() and not label.startswith("-"):
        return unicodedata.normalize("NFC", label)
    if re.fullmatch(r"-?\d\.\d+e\+0\d", label) and float(label).is_integer():
        return str(int(float(label)))
    return re.sub(r"^(-?\d+)\.0{1,2}$", r"\1", unicodedata.normalize("NFC", label))


def cell_text(value: object, column: str, where: str) -> str:
    """Return a cell as text, which is empty for a missing value. A list or an object is refused."""
    if isinstance(value, list | dict | bytes) or "\0" in str(value) or SURROGATE.search(str(value)):
        raise InputError(f"{where}: its {column} should be one text or number, not {value!r:.60}.")
    return _text(value)


def _reference(cell: Any) -> Any:
    """Return the path of an image that Hugging Face has not embedded."""
    return cell.get("path", cell) if isinstance(cell, dict) else ""


def _is_metadata(column: str, texts: Sequence[str]) -> bool:
    """Return whether a column plainly holds something else than labels, such as a fold or a width."""
    has_a_role = any(COLUMNS.fitting(role, [column]) for role in ("path", "split")) or is_split_flag(column)
    only_splits = all(map(split_called, filter(None, set(texts))))  # Or nothing at all.
    is_other = ROW_NUMBER.fullmatch(snake_case(column)) or METADATA_COLUMN.fullmatch(snake_case(column))
    return bool(has_a_role or only_splits or is_other or holds_splits(texts))


def _is_one_hot(columns: Sequence[Sequence[str]]) -> bool:
    """Return whether every cell is a flag, or else most rows are one-hot and the odd cells are slips."""
    if all(_flag(text) is not None for texts in columns for text in set(texts)):
        return True
    rows = (list(map(_flag, row)) for row in zip(*columns, strict=True))
    return sum(None not in flags and flags.count(True) == 1 for flags in rows) > len(columns[0]) / 2


def _one_hot_rows(table: Table, columns: Sequence[str]) -> Iterator[list[str]]:
    """Yield the classes that are set in each row. A cell that is no flag is refused."""
    classes = [column for column in columns if snake_case(column) != "unlabeled"]  # Roboflow's name for none.
    for row, where in enumerate(table.places):
        flags = [_flag(table.texts[column][row]) for column in classes]
        if None in flags:
            odd = classes[flags.index(None)]
            raise InputError(
                f"{where}: its {odd.strip()} should be 0 or 1, not {table.texts[odd][row]:.40}. Change it. "
                "If that column is no class, list those that are in data.columns.label."
            )
        yield list(itertools.compress(classes, flags))


@functools.lru_cache(64)
def _flag(text: str) -> bool | None:
    return FLAGS.get(normalize_label(text.lower()) or "0")


def _as_list(cell: Any) -> Sequence[Any]:
    """Return a cell's labels. A CSV file has a list as it was printed, or as {"choices": [...]}."""
    if isinstance(cell, str) and re.fullmatch(r'\s*(\[.*\]|\{"choices".*\})\s*', cell, re.DOTALL):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            cell = ast.literal_eval(re.sub(r"'\s+'", "', '", cell.strip()))  # NumPy prints no commas.
        if isinstance(cell, str):
            cell = cell.strip(" []").replace(",", " ").split()
    cell = cell.get("choices", cell) if isinstance(cell, dict) else cell  # Label Studio's form.
    return cell if isinstance(cell, list) else [cell]


def _refuse_joined(places: Mapping[str, str]) -> None:
    """Refuse labels such as `scab rust`, which join others. `places` has each label's first row."""
    parts = {label: [part for part in re.split(r"[\s,;|]+", label) if part] for label in places}
    words = {word for each in parts.values() for word in each}
    # Tags that seldom stand alone still make more labels than there are words, and of many lengths.
    are_tags = len({frozenset(each) for each in parts.values()}) > len(words)
    are_tags = are_tags and len({len(each) for each in parts.values() if each}) > 2
    for label, each in sorted(parts.items()):
        listed = [part.strip() for part in re.split(r"[;|]", label)]
        joins = all(part in places for part in each) or (listed[1:] and not places.keys().isdisjoint(listed))
        if len(each) > 1 and (are_tags or joins):
            raise InputError(
                f"{places[label]} has several labels: {label:.200}. {ONE_LABEL}. "
                f"If that is one class, join its words, as in {'_'.join(each):.200}."
            )


def _text(value: object) -> str:
    text = "" if value is None or isinstance(value, list | dict | bytes) else str(value).strip()
    return "" if text in NO_VALUE else text
