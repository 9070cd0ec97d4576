"""The files that a file, a folder or a table of paths stands for."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, TypeAdapter, ValidationError

from trainshed.data.formats.archives import SUFFIXES as ARCHIVES
from trainshed.data.formats.labels import COLUMNS, Table, file_in, path_in
from trainshed.data.formats.limits import Limits
from trainshed.data.formats.tables import Row, is_table, read_items
from trainshed.data.formats.text import as_unicode
from trainshed.data.locations import list_files
from trainshed.data.sources.matching import columns_that_fit, near, path_column
from trainshed.errors import InputError, list_some
from trainshed.events import warn
from trainshed.problems.interface import Request

# The output of an earlier `predict` has its paths in the column input.
PATHS = replace(COLUMNS, names={"path": ("input", *COLUMNS.names["path"])}, required=("path",), settable=())

VARIABLE = "TRAINSHED_MAX_ARRAY_GB"


@dataclass(frozen=True, slots=True)
class Named:
    name: str  # As the user would know it again.
    place: str | InputError  # A Path takes several times the memory, and there may be millions.

    @property
    def path(self) -> Path | InputError:
        return Path(self.place) if isinstance(self.place, str) else self.place


def named_files(request: Request, is_wanted: Callable[[Path], bool], kind: str) -> list[Named]:
    if (path := request.path) is None:
        raise InputError(
            f"This model does not answer questions. Give it {kind}: a file, a folder or a table."
        )
    if path.is_dir():
        return [Named(whole := str(path / name), whole) for name in files_in(path, is_wanted, kind)]
    if path.name.lower().endswith(ARCHIVES):
        raise InputError(f"{path} is an archive. Unpack it, and give the folder.")
    if path.suffix.lower() == ".numbers":
        raise InputError(f"{path} is a file of Apple's Numbers. Export it to Excel or as CSV.")
    return _listed_in(path, request.scratch) if is_table(path.name) else [Named(str(path), str(path))]


def files_in(folder: Path, is_wanted: Callable[[Path], bool], kind: str) -> list[str]:
    names = {name: is_wanted(folder / name) for name in list_files(folder)}
    others = [as_unicode(name) for name, wanted in names.items() if not wanted]
    if len(others) == len(names):
        raise InputError(f"{folder} holds no {kind}{f', only {list_some(others)}' * bool(others)}.")
    if others:
        warn(f"{len(others):,} file(s) are not {kind}, and are left out: {list_some(others)}.")
    return [name for name, wanted in names.items() if wanted]


def _listed_in(file: Path, scratch: Path) -> list[Named]:
    saved: dict[str, str] = {}
    faults: list[str] = []

    def save(cell: Any, row: int, _: str) -> str:
        """Embedded files go to disk, since they may not fit in memory."""
        (copy := scratch / f"embedded-{len(saved)}.image").write_bytes(file_in(cell) or b"")
        saved[str(copy)] = f"{file}#{row}"
        return str(copy)

    def as_cells(row: Row) -> Row:
        faults.append(row.fault)
        return (
            row
            if isinstance(row.value, dict)
            else row._replace(value={"path": row.value} if row.value else {})
        )

    table = Table.of(map(as_cells, read_items(file, file.name, PATHS)), file.name, save)
    if not table.places:
        raise InputError(f"{file} has no rows.")
    column = path_column(table, columns_that_fit(table, near(file.parent)), PATHS)
    if not (column := column or PATHS.only("path", PATHS.fitting("path", table.cells), file.name)):
        raise InputError(faults[0]) if all(faults) else PATHS.missing("path", table.cells, file.name)
    if "." in column and (file.parent / path_in(column)).is_file():
        raise InputError(f"{file.name} has no header. Add a first line that says path.")
    return [
        Named(saved.get(given, given), str(file.parent / path_in(given)))
        if given and "\0" not in given
        else Named(where, InputError(fault or f"{where} has no path."))
        for given, where, fault in zip(table.texts[column], table.places, faults, strict=True)
    ]


class _LimitsOfPredict(Limits):
    def check_array(self, name: str, size: int) -> None:
        try:
            super().check_array(name, size)
        except InputError as error:
            raise InputError(f"{error} For predict, set {VARIABLE}.") from None


def limits_in_force() -> Limits:
    given = os.environ.get(VARIABLE) or Limits.max_array_gb
    try:
        return _LimitsOfPredict(max_array_gb=TypeAdapter(PositiveFloat).validate_python(given))
    except ValidationError:
        raise InputError(f"{VARIABLE}={given} should be a number above 0.") from None
