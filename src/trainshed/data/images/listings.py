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
from trainshed.data.formats.label_columns import COLUMNS, Table, embedded_file, label_columns, parse_path
from trainshed.data.formats.limits import Limits, check_room
from trainshed.data.formats.names import Columns, mentions_splits, read_splits, split_called, split_named_in
from trainshed.data.formats.tables import LIST_SUFFIXES, Row, is_table, read_items
from trainshed.data.formats.text import as_unicode, read_text
from trainshed.data.images.folders import MASKS, Folders, folder_of
from trainshed.data.images.settings import Data
from trainshed.data.sources.fetch import Files, changed_error
from trainshed.data.sources.matching import (
    SAMPLE_SIZE,
    FileIndex,
    Matcher,
    are_file_names,
    columns_naming_files,
    path_column,
    rival_of_ids,
)
from trainshed.errors import InputError
from trainshed.records import Split

# A table with such a name is meant to be read, so its faults are reported.
LABEL_TABLE_NAME = re.compile(r"label|metadata|classes|annotation|\.parquet$", re.IGNORECASE)
LIST_LINE = re.compile(r"(?P<path>.+?)(?:[\s,]+(?P<label>-?\d+)(?:\s+-?\d+)*)?")


class EmbeddedImages:
    """The images in tables' cells, by name.

    They lie in one temporary file, since they are read in another order and may not fit in memory.
    """

    def __init__(self, limits: Limits) -> None:
        self.digests: dict[str, str] = {}
        self._places: dict[str, tuple[int, int]] = {}
        self._limits = limits
        self._file: IO[bytes] | None = None

    def add(self, table: str, cell: Any, row: int, column: str) -> str:
        """Store an image and return its name, which keeps its file's name for `data.group_by`."""
        own = posixpath.basename(str(cell.get("path") or "")) if isinstance(cell, dict) else ""
        name, content = f"{table}#{row}:{own or column}", embedded_file(cell) or b""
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
    label_columns: list[str]  # One, none, or one for each class.
    has_label_name: bool  # Else the label's column is only the one that is left.
    split_columns: list[str]
    images: list[Sequence[str]]  # Those that each row could mean.
    splits: list[Split | None]

    @property
    def is_held_out(self) -> bool:
        """Whether every row is given a split."""
        return all(self.splits)


class Tables:
    """The tables of one source. `listings` reads them, and fills in `faults` and `unread`."""

    def __init__(self, files: Files, images: list[str], data: Data) -> None:
        self.files, self.images, self.folders, self.limits = files, images, Folders(images), data.limits
        self.columns: Columns = replace(COLUMNS, given=data.columns)
        self.embedded = EmbeddedImages(data.limits)
        self.faults: list[InputError] = []  # Why other tables could not be read or matched.
        self.unread: set[str] = set()  # The files that could be lists, and were not understood.
        self._indexes: dict[tuple[str, bool], FileIndex] = {}

    def listings(self, has_classes: bool) -> list[Listing]:
        """Read the source's tables and lists that name its images, and the one that the settings name."""
        given = self.files.table
        names = self._candidates()
        self.unread = set(names)
        tables = dict(self._find_tables(names))
        certain = {name: table for name, table in tables.items() if not self._may_list_classes(name, table)}
        if certain or has_classes or given:  # A doubtful table is used only if nothing else has labels.
            tables = certain
        folders = Folders(tables)
        listings = [
            self._listing(table, posixpath.dirname(name), self._split_of(name, folders, len(tables) == 1))
            for name, table in tables.items()
        ]
        if not given:
            return _without_stray_labels(listings)
        table = self._read(given, given.name)
        if len(table.cells) == 1 and given.suffix.lower() == ".txt":
            table = Table.of(_read_list(given, table.name), table.name)
        return [self._listing(table, "", None), *(replace(each, label_columns=[]) for each in listings)]

    def _candidates(self) -> list[str]:
        """Return the files that could list images, going by their names."""
        stems = {posixpath.splitext(image)[0] for image in self.images}  # Many tools save a file beside each.
        names = [name for name in self.files.digests if name.lower().endswith(LIST_SUFFIXES)]
        names = [name for name in names if posixpath.splitext(name)[0] not in stems]
        if not self.files.table:
            return names
        digest = file_digest(self.files.table)  # That one has the labels, so others can only hold images out.
        return [name for name in names if mentions_splits(name) and self.files.digests[name] != digest]

    def _may_list_classes(self, name: str, table: Table) -> bool:
        """Return whether a table is short and names no file, so ids 0 and 1 may fit images by chance."""
        is_short = len(table.places) < len(self.images) / 2 and not split_named_in(name)
        return is_short and not any(map(are_file_names, table.texts.values()))

    def _split_of(self, table: str, of_tables: Folders, is_alone: bool) -> Split | None:
        """Return the split that a table's name or folder gives. A lone test_tubes.csv gives none."""
        if self.columns.given.get("split") == "":
            return None
        stem = posixpath.basename(table).partition(".")[0]
        by_name = split_called(stem) if is_alone and is_table(table) else split_named_in(stem)
        return by_name or self.folders.split_of(table) or (None if is_alone else of_tables.split_of(table))

    def _find_tables(self, names: Iterable[str]) -> Iterator[tuple[str, Table]]:
        """Yield the tables whose first rows name images, and note the faults of the others."""
        for name in names:
            path, base = self.files.root / name, posixpath.basename(name)
            is_list = base.lower().endswith(".txt") and (split_named_in(base) or mentions_splits(base))
            is_submission = "submission" in base.lower()  # Kaggle's sample has made-up labels.
            if is_submission or not (is_table(name) or is_list):
                continue
            try:
                sample = self._read(path, name, SAMPLE_SIZE, is_found=True)
            except InputError as error:
                is_wanted = LABEL_TABLE_NAME.search(base) or mentions_splits(base) or split_named_in(base)
                # JSON of such a name is often no table at all.
                if is_wanted and not base.lower().endswith((".json", ".txt")):
                    raise
                self.faults.append(error)
                continue
            if self._match_columns(sample, posixpath.dirname(name))[1]:
                self.unread.remove(name)
                yield name, self._read(path, name, is_found=True)
                # Else what is new would be cached under the old key.
                if file_digest(path) != self.files.digests[name]:
                    raise changed_error(path)
            elif (column := path_column(sample, {}, self.columns)) and are_file_names(sample.texts[column]):
                self.unread.remove(name)
                self.faults.append(unmatched_error(sample, column, self.images, self.files.origin))

    def _read(self, path: Path, name: str, max_rows: int | None = None, is_found: bool = False) -> Table:
        """Read a table. `is_found` means that it lies in the source, and no setting names it."""
        shown = as_unicode(name)
        if is_found and name.lower().endswith(".txt") and split_named_in(posixpath.basename(name)):
            rows = _read_list(path, shown)
        else:
            rows = read_items(path, shown, self.columns, self.limits)
        # pandas and Spark keep a partition's column in its folder's name, as in split=test/.
        partition = dict(unquote(part).split("=", 1) for part in name.split("/")[:-1] if "=" in part)
        cells = (_with_partition(row, partition) for row in itertools.islice(rows, max_rows))
        return Table.of(cells, shown, functools.partial(self.embedded.add, shown))

    def _match_columns(self, table: Table, folder: str) -> tuple[Matcher, dict[str, list[Sequence[str]]]]:
        """Return a matcher of a table's paths, and the columns that name images by it.

        It looks in the table's own folder first, then in the whole source, and last among the masks too.
        """
        for prefix, with_masks in dict.fromkeys([(folder and f"{folder}/", False), ("", False), ("", True)]):
            match = self._index(prefix, with_masks).match
            if fitting := columns_naming_files(table, match):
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
        """Find a table's columns of paths, labels and splits. `split` is what the table's name gives."""
        if not table.places:
            raise InputError(f"{table.name} has no rows under its header.")
        match, fitting = self._match_columns(table, folder)
        if len(fitting) > 1 and all(map(split_called, fitting)):
            return self._listing(_stack_split_columns(table, fitting), folder, None)

        column = path_column(table, fitting, self.columns)
        if column is None:
            raise self.columns.missing("path", table.cells, table.name)
        may_be_a_row = not table.is_numbered and not self.columns.fitting("path", [column])
        if may_be_a_row and match([parse_path(column)]):  # The header itself names an image.
            return self._listing(table.without_header(), folder, split)
        if "path" not in self.columns.given and (rival := rival_of_ids(table, column, match)):
            raise InputError(
                f"{table.name} has {column} and {rival}, whose numbers name different images. If {column} "
                f"names them, set data.columns.path={column}. If it counts the rows, add the files' names."
            )

        others = [each for each in table.cells if each != column]
        labels = label_columns(table, others, self.columns, paths=fitting)
        has_label_name = bool(self.columns.fitting("label", labels))

        rest = {each: table.texts[each] for each in others if each not in labels}
        by_cell, split_columns = read_splits(rest, self.columns, table.name, table.places)
        if split_columns and not split_called(posixpath.basename(table.name).partition(".")[0]):
            split = None  # As in list_eval_partition.csv.
        by_name = [sheet or split for sheet in table.sheets]

        paths = list(map(parse_path, table.texts[column]))
        found = match(list(filter(None, paths)))
        images, splits = [], []
        rows = zip(paths, by_cell, by_name, table.texts[labels[0] if labels else column], strict=True)
        for path, cell_split, name_split, label in rows:
            images.append(self._narrow(found.get(path, ()), cell_split or name_split, label))
            # A table called train often lists every image, so it takes none back that is held out elsewhere.
            splits.append(cell_split or (None if name_split == "train" else name_split))
        return Listing(table, column, labels, has_label_name, split_columns, images, splits)

    def _narrow(self, images: Sequence[str], split: Split | None, label: str) -> Sequence[str]:
        """Keep, of files with one name, those in the row's split and then those in its label's folder."""
        if len(images) > 1:
            images = [each for each in images if split and self.folders.split_of(each) == split] or images
            images = [each for each in images if label in each.split("/")[:-1]] or images
        return images


def unmatched_error(table: Table, column: str, images: Collection[str], origin: str) -> InputError:
    """Explain a table whose rows name no image, by the first of them."""
    path = next(filter(None, table.texts[column]), "")
    name = posixpath.basename(parse_path(path))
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


def _without_stray_labels(listings: list[Listing]) -> list[Listing]:
    """Drop a guessed label column that no training table has. Kaggle's test.csv may have one such column."""
    trained = [each.label_columns for each in listings if each.label_columns and not each.is_held_out]

    def is_stray(listing: Listing) -> bool:
        is_guessed = len(listing.label_columns) == 1 and not listing.has_label_name
        return is_guessed and listing.label_columns not in trained

    return [replace(each, label_columns=[]) if trained and is_stray(each) else each for each in listings]


def _read_list(path: Path, name: str) -> Iterator[Row]:
    """Read a file such as test.txt, whose lines name an image each, and perhaps a class's number."""
    for number, line in enumerate(read_text(path, name).splitlines(), 1):
        if listed := LIST_LINE.fullmatch(line.strip()):
            cells = {role: cell for role, cell in listed.groupdict().items() if cell}
            yield Row(cells, f"{name}, line {number:,}")


def _stack_split_columns(table: Table, splits: Iterable[str]) -> Table:
    """Turn a table with a column of images for each split into one with a row for each image."""
    rows = (
        Row({"path": path}, where, split=split_called(column))
        for column in splits
        for path, where in zip(table.texts[column], table.places, strict=True)
        if path
    )
    return Table.of(rows, table.name)


def _with_partition(row: Row, partition: dict[str, str]) -> Row:
    """Add the partition's cells to a row. A row that is a bare string is a path."""
    value = {"path": row.value} if isinstance(row.value, str) else row.value
    return row._replace(value=partition | value) if isinstance(value, dict) else row
