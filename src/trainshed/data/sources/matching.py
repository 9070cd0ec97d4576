"""Finds the files that a table's paths mean, though the table was written elsewhere or by hand."""

import errno
import functools
import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from trainshed.data.formats.label_columns import (
    COLUMNS,
    FILE_NAMES,
    ID_NAMES,
    PATH_NAMES,
    ROW_NUMBER,
    Table,
    embedded_file,
    parse_path,
)
from trainshed.data.formats.names import Columns, snake_case
from trainshed.data.formats.tables import read_items

SAMPLE_SIZE = 200
NO_SUCH_FOLDER = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)
FILE_NAME = re.compile(r"\.[a-z]\w{1,3}$", re.IGNORECASE)
LABEL_STUDIO = re.compile(r"/data/upload/\d+/[0-9a-f]{8}-")  # What it puts before an uploaded file's name.

Matcher = Callable[[Collection[str]], Mapping[str, Sequence[str]]]


class FileIndex:
    """The files below a folder, by each way in which a table could spell them."""

    def __init__(self, names: Iterable[str], folder: str = "") -> None:
        self._names = {name.removeprefix(folder): name for name in sorted(names) if name.startswith(folder)}

    def match(self, paths: Collection[str]) -> dict[str, list[str]]:
        """Return the names that each path could mean. A path that means none is absent."""
        meant = {path: [self._names[path]] for path in paths if path in self._names}
        if not (rest := sorted(set(paths) - meant.keys())):
            return meant
        (whole, ends, numbered), taken = self._spellings, {names[0] for names in meant.values()}
        longer = {}  # Paths that have folders before a file's name, as (those folders, the name).
        for path in rest:
            folded = _fold(path)
            if found := whole.get(folded) or ends.get(folded) or numbered.get(_as_number(path)):
                meant[path] = found
            elif cut := next((cut for cut in _split_points(folded) if cut[1] in whole), None):
                longer[path] = cut
            elif tool := LABEL_STUDIO.match(folded):
                own = unquote(folded[tool.end() :])
                meant[path] = whole.get(own) or ends.get(own, [])
        if not (meant or longer):  # All have another start than the files, as URLs do.
            whole = ends
            longer = {
                path: cut for path in rest for cut in list(_split_points(_fold(path)))[::-1] if cut[1] in ends
            }
        # Only one folder can have been the source. Else other/1.jpg would lend its label to photos/1.jpg.
        for source, _ in Counter(start for start, _ in longer.values()).most_common(1):
            meant |= {path: whole[end] for path, (start, end) in longer.items() if start == source}
        for path in rest:  # A file that one path names exactly is not what another one means.
            meant[path] = [name for name in meant.get(path, ()) if name not in taken]
        return {path: names for path, names in meant.items() if names}

    @functools.cached_property
    def _spellings(self) -> tuple[dict[str, list[str]], ...]:
        """The names by their whole path, by each tail of it, and by the number that is their stem."""
        whole, ends, numbered = defaultdict(list), defaultdict(list), defaultdict(list)
        for path, name in self._names.items():
            if number := _as_number(_stem(path)):
                numbered[number].append(name)
            for spelling in _spellings(path):
                whole[spelling].append(name)
                for _, end in _split_points(spelling):
                    ends[end].append(name)
        return dict(whole), dict(ends), dict(numbered)


def files_named_in(file: Path, root: Path) -> list[str]:
    """Return the files that any column of a table names, from `root`. `prepare` chooses among the columns."""
    first = next(read_items(file, file.name, COLUMNS), None)
    if first and isinstance(first.value, dict) and any(map(embedded_file, first.value.values())):
        return []
    table = Table.of(read_items(file, file.name, COLUMNS), file.name)
    needed = columns_naming_files(table, disk_matcher(root)) or [path_column(table, {}, COLUMNS)]
    files: set[str] = set()
    for column, texts in table.texts.items():
        if column in needed or COLUMNS.fitting("path", [column]):
            # A column that is not needed may hold another user's paths, which we may not read.
            files.update(files_near(root, map(parse_path, filter(None, texts)), must_read=column in needed))
    return sorted(files)


def disk_matcher(root: Path) -> Matcher:
    """Return a matcher that looks for files on disk, from `root`."""
    return lambda paths: FileIndex(files_near(root, paths)).match(paths)


def files_near(root: Path, paths: Iterable[str], must_read: bool = False) -> list[str]:
    """Return the files that `paths` could mean from `root`. Only the folders that they name are listed.

    With `must_read`, a folder that exists and cannot be read raises OSError. Else it counts as empty.
    """
    wanted = defaultdict(set)
    for folder, name in map(posixpath.split, paths):
        wanted[folder].update({_fold(name), _as_number(name)})
    found = []
    for folder, names in wanted.items():
        try:
            with os.scandir(root / folder) as items:
                for item in items:
                    spellings = {*_spellings(item.name), _as_number(_stem(item.name)) or item.name}
                    if not names.isdisjoint(spellings) and item.is_file():
                        found.append(posixpath.join(folder, item.name))
        except ValueError:  # A cell may be any text.
            continue
        except OSError as error:
            if must_read and error.errno not in NO_SUCH_FOLDER:
                raise
    return sorted(found)


def columns_naming_files(table: Table, match: Matcher) -> dict[str, list[Sequence[str]]]:
    """Return the columns whose cells mostly name files, each with the files of a sample of the rows."""
    fitting = {}
    for column, texts in table.texts.items():
        paths = list(map(parse_path, texts[:: len(texts) // SAMPLE_SIZE + 1]))
        filled = list(filter(None, paths))
        # The labels 0 and 1 could be 0.png and 1.png, but they repeat.
        if are_file_names(filled) or len(set(filled)) > len(filled) / 2:
            found = match(filled)
            if sum(path in found for path in filled) > len(filled) / 2:
                fitting[column] = [found.get(path, ()) for path in paths]
    return fitting


def path_column(table: Table, fitting: Mapping[str, object], columns: Columns) -> str | None:
    """Return the column that names the files. If none does, return the one that is meant to, if any."""
    if "path" in columns.given:
        return columns.only("path", columns.fitting("path", table.cells), table.name)

    def called(names: Sequence[str]) -> list[str]:
        return [column for column in table.cells if snake_case(column) in names]

    like_files = [column for column, texts in table.texts.items() if are_file_names(texts)]
    meant = [*called(PATH_NAMES), *called(FILE_NAMES), *like_files]
    others = [column for column in fitting if not ROW_NUMBER.fullmatch(snake_case(column))]
    # An id may be a row number that fits by chance, so it never stands in for names that find nothing.
    for candidates in (
        called(PATH_NAMES),
        called(FILE_NAMES),
        others if not meant or fitting.keys() & meant else (),
    ):
        distinct = {str(fitting[column]): column for column in reversed(candidates) if column in fitting}
        if distinct:
            return columns.only("path", list(distinct.values())[::-1], table.name)
    return next(iter(meant + called(ID_NAMES)), None)


def rival_of_ids(table: Table, column: str, match: Matcher) -> str | None:
    """Return a column such as IMG_5 whose numbers name other files than the ids do, if there is one."""
    ids = table.texts[column][:SAMPLE_SIZE]
    if not all(map(_as_number, ids)):
        return None
    for other, texts in table.texts.items():
        found = (
            re.fullmatch(r"[^\W\d]+[\W_]*0*(\d+)", _stem(parse_path(text))) for text in texts[:SAMPLE_SIZE]
        )
        numbers = [each[1] for each in found if each]
        if len(match(numbers)) > len(ids) * 0.9 and numbers != list(map(_as_number, ids)):
            return other
    return None


def are_file_names(cells: Sequence[str]) -> bool:
    """Return whether most of the first cells end in an extension."""
    sample = cells[:SAMPLE_SIZE]
    return sum(bool(FILE_NAME.search(parse_path(cell))) for cell in sample) > len(sample) / 2


def _fold(path: str) -> str:
    """Fold case and accents. Windows and macOS ignore case, and macOS writes accents decomposed."""
    return unicodedata.normalize("NFC", path).casefold()


def _as_number(name: str) -> str:
    """Return a whole number in its shortest form, or nothing. Spreadsheets save 007 as 7, pandas as 7.0."""
    number = re.fullmatch(r"0*(\d+)(?:\.0+)?", name)
    return number[1] if number else ""


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def _spellings(name: str) -> set[str]:
    return {_fold(name), _fold(posixpath.splitext(name)[0])}


def _split_points(path: str) -> Iterator[tuple[str, str]]:
    """Yield what is before and after each slash, from the left."""
    return ((path[:place], path[place + 1 :]) for place, letter in enumerate(path) if letter == "/")
