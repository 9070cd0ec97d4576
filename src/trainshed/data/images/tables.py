"""Finds the tables that list a source's images, and matches their rows to the images."""

import functools
import itertools
import os
import posixpath
import re
import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from trainshed.cache.digests import bytes_digest, file_digest
from trainshed.cache.home import cache_folder
from trainshed.data.formats.labels import COLUMNS, Table, file_in, label_columns, path_in
from trainshed.data.formats.limits import Limits, check_room
from trainshed.data.formats.names import Columns, speaks_of_splits, split_called, split_named_in, splits_in
from trainshed.data.formats.tables import LISTS, Row, is_table, read_items
from trainshed.data.formats.text import as_unicode, read_text
from trainshed.data.images.folders import MASKS, Folders, folder_of
from trainshed.data.images.settings import Data
from trainshed.data.sources.fetch import Files, changed
from trainshed.data.sources.matching import (
    SAMPLE_SIZE,
    FileIndex,
    Matcher,
    are_file_names,
    columns_that_fit,
    path_column,
    rival_of_ids,
)
from trainshed.errors import InputError
from trainshed.records import Split

# A table with such a name is meant to be read, so its faults are reported.
TELLING_NAME = re.compile(r"label|metadata|classes|annotation|\.parquet$", re.IGNORECASE)
LISTED = re.compile(r"(?P<path>.+?)(?:[\s,]+(?P<label>-?\d+)(?:\s+-?\d+)*)?")


class Embedded:
    """Keeps them in one file with no name, since they are read in another order and may not fit in memory."""

    def __init__(self, limits: Limits) -> None:
        self.digests: dict[str, str] = {}
        self._places: dict[str, tuple[int, int]] = {}
        self._limits = limits
        self._file: IO[bytes] | None = None

    def add(self, table: str, cell: Any, row: int, column: str) -> str:
        """Return the image's name, which has the name that its file had, for `data.group_by`."""
        own = posixpath.basename(str(cell.get("path") or "")) if isinstance(cell, dict) else ""
        name, content = f"{table}#{row}:{own or column}", file_in(cell) or b""
        if (digest := bytes_digest(content)) != self.digests.get(name, digest):
            name = f"{name}:{column}"  # An image and its mask may have had one name.
        if self._file is None:
            cache_folder().mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115 - it lives as long as we do
            weakref.finalize(self, self._file.close)
        if name not in self.digests:
            self._limits.check_count(table, len(self.digests) + 1, "images")
            self._limits.check_unpacked(table, self._file.tell() + len(content))
            check_room(table, len(content), cache_folder())
            self.digests[name], self._places[name] = digest, (len(content), self._file.tell())
            self._file.write(content)
            self._file.flush()
        return name

    def __getitem__(self, name: str) -> bytes:
        assert self._file is not None
        return os.pread(self._file.fileno(), *self._places[name])


@dataclass(frozen=True)
class Listing:
    """A table whose rows have been matched to images."""

    table: Table
    path_column: str
    label_columns: list[str]  # As `label_columns` gives them.
    is_named: bool  # Whether they have a label's name. Else they are only all that is left.
    split_columns: list[str]
    images: list[Sequence[str]]  # Those that each row could mean.
    splits: list[Split | None]


class Tables:
    def __init__(self, files: Files, images: list[str], data: Data) -> None:
        self.files, self.images, self.folders, self.limits = files, images, Folders(images), data.limits
        self.columns: Columns = replace(COLUMNS, given=data.columns)
        self.embedded = Embedded(data.limits)
        self.faults: list[InputError] = []  # Why other tables could not be read or matched.
        self.unread: set[str] = set()  # The files that could be lists, and were not understood.
        self._indexes: dict[tuple[str, bool], FileIndex] = {}

    def listings(self, has_classes: bool) -> list[Listing]:
        """Read the source's tables and lists that name its images, and the one that the settings name."""
        stems = {posixpath.splitext(image)[0] for image in self.images}  # Many tools save a file beside each.
        names = [name for name in self.files.digests if name.lower().endswith(LISTS)]
        names = [name for name in names if posixpath.splitext(name)[0] not in stems]
        if named := self.files.table:  # The others can only hold images out.
            digest = file_digest(named)
            names = [name for name in names if speaks_of_splits(name) and self.files.digests[name] != digest]
        self.unread = set(names)
        tables = dict(self._own_tables(names))
        sure = {name: table for name, table in tables.items() if not self._may_list_classes(name, table)}
        tables = sure if sure or has_classes or named else tables
        folders = Folders(tables)
        listings = [
            self._listing(table, posixpath.dirname(name), self._split_of(name, folders, len(tables) == 1))
            for name, table in tables.items()
        ]
        if named:
            others = [replace(each, label_columns=[]) for each in listings]
            table = self._read(named, named.name)
            if len(table.cells) == 1 and named.suffix.lower() == ".txt":
                table = Table.of(_listed_rows(named, table.name), table.name)
            return [self._listing(table, "", None), *others]
        # The test.csv of a contest has no label, but may have one other column.
        trained = [each.label_columns for each in listings if not all(each.splits) and each.label_columns]
        return [
            replace(each, label_columns=[])
            if trained
            and len(each.label_columns) == 1
            and each.label_columns not in trained
            and not each.is_named
            else each
            for each in listings
        ]

    def _may_list_classes(self, name: str, table: Table) -> bool:
        """Whether it is short and has no file's name: its ids 0 and 1 may be images only by chance."""
        is_short = len(table.places) < len(self.images) / 2 and not split_named_in(name)
        return is_short and not any(map(are_file_names, table.texts.values()))

    def _split_of(self, table: str, of_tables: Folders, is_alone: bool) -> Split | None:
        """Return the split that a table's name or folder gives. A lone test_tubes.csv gives none."""
        if self.columns.given.get("split") == "":
            return None
        stem = posixpath.basename(table).partition(".")[0]
        by_name = split_called(stem) if is_alone and is_table(table) else split_named_in(stem)
        return by_name or self.folders.split_of(table) or (None if is_alone else of_tables.split_of(table))

    def _own_tables(self, names: Iterable[str]) -> Iterator[tuple[str, Table]]:
        for name in names:
            path, base = self.files.root / name, posixpath.basename(name)
            is_list = base.lower().endswith(".txt") and (split_named_in(base) or speaks_of_splits(base))
            is_sample_entry = "submission" in base.lower()  # Kaggle's has made-up labels.
            if is_sample_entry or not (is_table(name) or is_list):
                continue
            try:
                start = self._read(path, name, SAMPLE_SIZE, is_found=True)
            except InputError as error:
                # JSON of such a name is often no table at all.
                is_meant = TELLING_NAME.search(base) or speaks_of_splits(base) or split_named_in(base)
                if is_meant and not base.lower().endswith((".json", ".txt")):
                    raise
                self.faults.append(error)
                continue
            if self._nearest_first(start, posixpath.dirname(name))[1]:
                self.unread.remove(name)
                yield name, self._read(path, name, is_found=True)
                # Else what is new would be cached under the old key.
                if file_digest(path) != self.files.digests[name]:
                    raise changed(path)
            elif (column := path_column(start, {}, self.columns)) and are_file_names(start.texts[column]):
                self.unread.remove(name)
                self.faults.append(unmatched(start, column, self.images, self.files.origin))

    def _read(self, path: Path, name: str, most: int | None = None, is_found: bool = False) -> Table:
        shown = as_unicode(name)
        if is_found and name.lower().endswith(".txt") and split_named_in(posixpath.basename(name)):
            rows = _listed_rows(path, shown)
        else:
            rows = read_items(path, shown, self.columns, self.limits)
        # pandas and Spark keep a partition's column in its folder's name, as in split=test/.
        partition = dict(unquote(part).split("=", 1) for part in name.split("/")[:-1] if "=" in part)
        cells = (_as_cells(row, partition) for row in itertools.islice(rows, most))
        return Table.of(cells, shown, functools.partial(self.embedded.add, shown))

    def _nearest_first(self, table: Table, folder: str) -> tuple[Matcher, dict[str, list[Sequence[str]]]]:
        """Return how a table's paths find images, in its own folder if they can, and the columns that do."""
        for start, with_masks in dict.fromkeys([(folder and f"{folder}/", False), ("", False), ("", True)]):
            match = self._index(start, with_masks).match
            if fitting := columns_that_fit(table, match):
                break
        return match, fitting

    def _index(self, folder: str, with_masks: bool) -> FileIndex:
        left_out = set() if with_masks else self._masks
        names = (name for name in (*self.images, *self.embedded.digests) if name not in left_out)
        if self.embedded.digests:  # They grow in number with each table that is read.
            return FileIndex(names, folder)
        if (key := (folder, bool(left_out))) not in self._indexes:
            self._indexes[key] = FileIndex(names, folder)
        return self._indexes[key]

    @functools.cached_property
    def _masks(self) -> set[str]:
        folders = {folder for folder in self.folders.own if any(map(MASKS.fullmatch, folder))}
        return {image for image in self.images if folders and folder_of(image) in folders}

    def _listing(self, table: Table, folder: str, split: Split | None) -> Listing:
        if not table.places:
            raise InputError(f"{table.name} has no rows under its header.")
        match, fitting = self._nearest_first(table, folder)
        if len(fitting) > 1 and all(map(split_called, fitting)):
            return self._listing(_stacked(table, fitting), folder, None)
        column = path_column(table, fitting, self.columns)
        if column is None:
            raise self.columns.missing("path", table.cells, table.name)
        if not (table.is_numbered or self.columns.fitting("path", [column])) and match([path_in(column)]):
            return self._listing(table.without_header(), folder, split)
        if "path" not in self.columns.given and (rival := rival_of_ids(table, column, match)):
            raise InputError(
                f"{table.name} has {column} and {rival}, whose numbers name different images. If {column} "
                f"names them, set data.columns.path={column}. If it counts the rows, add the files' names."
            )
        others = [each for each in table.cells if each != column]
        labels = label_columns(table, others, self.columns, paths=fitting)
        rest = {each: table.texts[each] for each in others if each not in labels}
        written, split_columns = splits_in(rest, self.columns, table.name, table.places)
        if split_columns and not split_called(posixpath.basename(table.name).partition(".")[0]):
            split = None  # As in list_eval_partition.csv.
        named = [sheet or split for sheet in table.sheets]
        paths = list(map(path_in, table.texts[column]))
        found = match(list(filter(None, paths)))
        rows = zip(paths, written, named, table.texts[labels[0] if labels else column], strict=True)
        images = [self._narrowed(found.get(path, ()), cell or its, label) for path, cell, its, label in rows]
        # A table called train often lists every image, so it takes none back that is held out elsewhere.
        splits = [cell or (None if its == "train" else its) for cell, its in zip(written, named, strict=True)]
        is_named = bool(self.columns.fitting("label", labels))
        return Listing(table, column, labels, is_named, split_columns, images, splits)

    def _narrowed(self, images: Sequence[str], split: Split | None, label: str) -> Sequence[str]:
        """Of files with one name, keep those in the row's split, and then those in a folder of its label."""
        if len(images) > 1:
            images = [each for each in images if split and self.folders.split_of(each) == split] or images
            images = [each for each in images if label in each.split("/")[:-1]] or images
        return images


def _listed_rows(path: Path, name: str) -> Iterator[Row]:
    """Read a file such as test.txt, whose lines name an image each, and perhaps a class's number."""
    for number, line in enumerate(read_text(path, name).splitlines(), 1):
        if listed := LISTED.fullmatch(line.strip()):
            cells = {role: cell for role, cell in listed.groupdict().items() if cell}
            yield Row(cells, f"{name}, line {number:,}")


def _stacked(table: Table, splits: Iterable[str]) -> Table:
    """Return a table with a column of images for each split as one with a row for each image."""
    rows = (
        Row({"path": path}, where, split=split_called(column))
        for column in splits
        for path, where in zip(table.texts[column], table.places, strict=True)
        if path
    )
    return Table.of(rows, table.name)


def _as_cells(row: Row, partition: dict[str, str]) -> Row:
    value = {"path": row.value} if isinstance(row.value, str) else row.value
    return row._replace(value=partition | value) if isinstance(value, dict) else row


def unmatched(table: Table, column: str, images: Collection[str], origin: str) -> InputError:
    """Explain a table whose rows name no image, by the first of them."""
    path = next(filter(None, table.texts[column]), "")
    name = posixpath.basename(path_in(path))
    names = {as_unicode(posixpath.basename(image)) for image in images}
    stems = {posixpath.splitext(each)[0]: each for each in names}
    if ending := max((each for each in names if each != name and name.endswith(each)), key=len, default=""):
        cause = (
            f"The file is {ending}: take the prefix {name.removesuffix(ending)} and its like off the names."
        )
    elif (other := stems.get(posixpath.splitext(name)[0], name)) != name:
        cause = f"The file is {other}, with another extension."
    elif names:
        cause = (
            f"The images have names such as {min(names)}. If another column has those, set data.columns.path."
        )
    else:
        cause = "Give the images as data.source, and the table as data.labels."
    return InputError(
        f"The column {column} of {table.name} names no image of {origin}, as in {path:.200}. {cause}"
    )
