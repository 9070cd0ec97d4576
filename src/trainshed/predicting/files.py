"""The files that a file, a folder or a table of paths stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, emit
from trainshed.formats.archives import SUFFIXES as ARCHIVES
from trainshed.formats.labels import COLUMNS, PLACES, path_in
from trainshed.formats.rows import SUFFIXES as TABLES
from trainshed.formats.rows import WORKBOOKS, Columns, Row, read_items
from trainshed.formats.text import as_unicode
from trainshed.predicting.inputs import Request
from trainshed.sources.folders import list_files

PATHS = Columns((), (*PLACES,), {"input": "path", **COLUMNS.also_called}, one_of=(*PLACES,))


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
    if path.suffix.lower() in WORKBOOKS:
        raise InputError(f"{path} is a spreadsheet. Save it as CSV UTF-8.")
    if path.suffix.lower() not in TABLES:
        return [Named(str(path), str(path))]
    listed = [_listed(row, path.parent) for row in read_items(path, path.name, PATHS, keep_faulty=True)]
    if not listed:
        raise InputError(f"{path} has no rows.")
    return listed


def files_in(folder: Path, is_wanted: Callable[[Path], bool], kind: str) -> list[str]:
    names = {name: is_wanted(folder / name) for name in list_files(folder)}
    others = [as_unicode(name) for name, wanted in names.items() if not wanted]
    if len(others) == len(names):
        raise InputError(f"{folder} holds no {kind}{f', only {some_of(others)}' * bool(others)}.")
    if others:
        emit(Caution(f"{len(others):,} file(s) are not {kind}, and are left out: {some_of(others)}."))
    return [name for name, wanted in names.items() if wanted]


def _listed(row: Row, beside: Path) -> Named:
    cells = PATHS.pick(row.value, row.where) if isinstance(row.value, dict) else {"path": row.value}
    given = next((cells[name] for name in PLACES if name in cells), None)
    if not isinstance(given, str) or not given.strip() or "\0" in given:
        return Named(row.where, InputError(row.fault or f"{row.where} has no path."))
    return Named(given, str(beside / path_in(given)))
