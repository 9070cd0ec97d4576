"""Lists the input files of `trainshed predict`, given a file, a folder or a table of paths."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, TypeAdapter, ValidationError

from trainshed.data.formats.archives import SUFFIXES as ARCHIVES
from trainshed.data.formats.label_columns import COLUMNS, Table, embedded_file, parse_path
from trainshed.data.formats.limits import Limits
from trainshed.data.formats.tables import Row, is_table, read_items
from trainshed.data.formats.text import as_unicode
from trainshed.data.locations import list_files
from trainshed.data.sources.matching import columns_naming_files, disk_matcher, path_column
from trainshed.errors import InputError, list_some
from trainshed.events import warn
from trainshed.problems.interface import Request

# The output of an earlier `predict` has its paths in the column input.
PATHS = replace(COLUMNS, names={"path": ("input", *COLUMNS.names["path"])}, required=("path",), settable=())
MAX_ARRAY_VARIABLE = "TRAINSHED_MAX_ARRAY_GB"


@dataclass(frozen=True, slots=True)
class InputFile:
    name: str  # How the file is shown to the user.
    location: str | InputError  # A Path takes several times the memory, and there may be millions.

    @property
    def path(self) -> Path | InputError:
        return Path(self.location) if isinstance(self.location, str) else self.location


def list_input_files(request: Request, is_wanted: Callable[[Path], bool], kind: str) -> list[InputFile]:
    """Return the files that the request names. `kind` describes them in messages, as in "images"."""
    if (path := request.path) is None:
        raise InputError(
            f"This model does not answer questions. Give it {kind}: a file, a folder or a table."
        )
    if path.is_dir():
        return [
            InputFile(full := str(path / name), full) for name in list_wanted_files(path, is_wanted, kind)
        ]
    if path.name.lower().endswith(ARCHIVES):
        raise InputError(f"{path} is an archive. Unpack it, and give the folder.")
    if path.suffix.lower() == ".numbers":
        raise InputError(f"{path} is a file of Apple's Numbers. Export it to Excel or as CSV.")
    return (
        _files_in_table(path, request.scratch) if is_table(path.name) else [InputFile(str(path), str(path))]
    )


def list_wanted_files(folder: Path, is_wanted: Callable[[Path], bool], kind: str) -> list[str]:
    """Return the relative names of a folder's wanted files, and warn about the others."""
    names = {name: is_wanted(folder / name) for name in list_files(folder)}
    others = [as_unicode(name) for name, wanted in names.items() if not wanted]
    if len(others) == len(names):
        only = f", only {list_some(others)}" if others else ""
        raise InputError(f"{folder} holds no {kind}{only}.")
    if others:
        warn(f"{len(others):,} file(s) are not {kind}, and are left out: {list_some(others)}.")
    return [name for name, wanted in names.items() if wanted]


def predict_limits() -> Limits:
    """Return the size limits for `predict`, which has no config and reads them from the environment."""
    given = os.environ.get(MAX_ARRAY_VARIABLE) or Limits.max_array_gb
    try:
        return _PredictLimits(max_array_gb=TypeAdapter(PositiveFloat).validate_python(given))
    except ValidationError:
        raise InputError(f"{MAX_ARRAY_VARIABLE}={given} should be a number above 0.") from None


def _files_in_table(file: Path, scratch: Path) -> list[InputFile]:
    saved: dict[str, str] = {}
    faults: list[str] = []

    def save(cell: Any, row: int, _: str) -> str:
        """Write an embedded file to disk, since all of them may not fit in memory."""
        (copy := scratch / f"embedded-{len(saved)}.image").write_bytes(embedded_file(cell) or b"")
        saved[str(copy)] = f"{file}#{row}"
        return str(copy)

    def as_cells(row: Row) -> Row:
        faults.append(row.fault)
        if isinstance(row.value, dict):
            return row
        return row._replace(value={"path": row.value} if row.value else {})

    table = Table.of(map(as_cells, read_items(file, file.name, PATHS)), file.name, save)
    if not table.places:
        raise InputError(f"{file} has no rows.")
    column = path_column(table, columns_naming_files(table, disk_matcher(file.parent)), PATHS)
    if not (column := column or PATHS.only("path", PATHS.fitting("path", table.cells), file.name)):
        raise InputError(faults[0]) if all(faults) else PATHS.missing("path", table.cells, file.name)
    if "." in column and (file.parent / parse_path(column)).is_file():
        raise InputError(f"{file.name} has no header. Add a first line that says path.")
    return [
        InputFile(saved.get(given, given), str(file.parent / parse_path(given)))
        if given and "\0" not in given
        else InputFile(where, InputError(fault or f"{where} has no path."))
        for given, where, fault in zip(table.texts[column], table.places, faults, strict=True)
    ]


class _PredictLimits(Limits):
    def check_array(self, name: str, size: int) -> None:
        try:
            super().check_array(name, size)
        except InputError as error:
            raise InputError(f"{error} For predict, set {MAX_ARRAY_VARIABLE}.") from None
