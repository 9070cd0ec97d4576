"""Finds the tables that list a source's images, and matches their rows to the images."""

import functools
import itertools
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trainshed.errors import InputError
from trainshed.formats.columns import Columns
from trainshed.formats.labels import COLUMNS, Table, label_columns, path_in
from trainshed.formats.rows import Row, is_table, read_items
from trainshed.formats.split_names import split_called, split_named_in, splits_in
from trainshed.formats.text import as_unicode, read_text
from trainshed.picture_sets.embedded import Embedded
from trainshed.picture_sets.folders import Folders
from trainshed.picture_sets.settings import Data
from trainshed.records import Split
from trainshed.sources.fetch import Files, changed
from trainshed.sources.matching import (
    SAMPLE_SIZE,
    Matcher,
    are_file_names,
    columns_that_fit,
    match_files,
    path_column,
)
from trainshed.store.digests import file_digest

# A table with such a name is meant to be read, so its faults are reported.
TELLING_NAME = re.compile(r"label|metadata|classes|annotation|\.parquet$", re.IGNORECASE)
LISTED = re.compile(r"(?P<path>.+?)(?:[\s,]+(?P<label>-?\d+)(?:\s+-?\d+)*)?")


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

    def listings(self, has_classes: bool) -> list[Listing]:
        """Read the table that the settings name, or else every one in the source that lists its images."""
        if table := self.files.table:
            return [self._listing(self._read(table, table.name), "", None)]
        stems = {posixpath.splitext(image)[0] for image in self.images}  # Many tools save a file beside each.
        names = [name for name in self.files.digests if posixpath.splitext(name)[0] not in stems]
        tables = dict(self._own_tables(filter(is_table, names))) | dict(self._split_lists(names))
        sure = {name: table for name, table in tables.items() if not self._may_list_classes(name, table)}
        tables = sure if sure or has_classes else tables
        listings = [
            self._listing(table, posixpath.dirname(name), self._split_of(name, len(tables) == 1))
            for name, table in tables.items()
        ]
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
        is_short = len(table.places) < len(self.images) / 2 and not self._split_of(name, is_alone=False)
        return is_short and not any(map(are_file_names, table.texts.values()))

    def _split_of(self, table: str, is_alone: bool) -> Split | None:
        """Return the split that a table's name or folder gives. A lone test_tubes.csv gives none."""
        base = posixpath.basename(table)
        stem = base.partition(".")[0]
        return (split_called(stem) if is_alone else split_named_in(base)) or self.folders.split_of(table)

    def _own_tables(self, names: Iterable[str]) -> Iterator[tuple[str, Table]]:
        for name in names:
            if "submission" in name.lower():  # Kaggle's sample has made-up labels.
                continue
            path, base = self.files.root / name, posixpath.basename(name)
            try:
                start = self._read(path, name, SAMPLE_SIZE)
            except InputError as error:
                # JSON of such a name is often no table at all.
                if (TELLING_NAME.search(base) or split_named_in(base)) and not base.lower().endswith(".json"):
                    raise
                self.faults.append(error)
                continue
            if self._nearest_first(start, posixpath.dirname(name))[1]:
                yield name, self._read(path, name)
                # Else what is new would be cached under the old key.
                if file_digest(path) != self.files.digests[name]:
                    raise changed(path)
            elif column := path_column(start, {}, self.columns):
                self.faults.append(unmatched(start, column, self.images, self.files.origin))

    def _split_lists(self, names: list[str]) -> Iterator[tuple[str, Table]]:
        """Yield files such as test.txt, whose lines name an image each, and perhaps a class's number."""
        for name in names:
            if name.lower().endswith(".txt") and split_called(posixpath.basename(name)[: -len(".txt")]):
                with suppress(InputError):
                    lines = enumerate(read_text(self.files.root / name, name).splitlines(), 1)
                    rows = (
                        Row(listed.groupdict(), f"{as_unicode(name)}, line {number:,}")
                        for number, line in lines
                        if (listed := LISTED.fullmatch(line.strip()))
                    )
                    table = Table.of(rows, as_unicode(name), lambda *_: "")
                    if self._nearest_first(table, "")[1]:
                        yield name, replace(table, cells={k: v for k, v in table.cells.items() if any(v)})

    def _read(self, path: Path, name: str, most: int | None = None) -> Table:
        rows = itertools.islice(read_items(path, as_unicode(name), self.columns, self.limits), most)
        return Table.of(rows, as_unicode(name), functools.partial(self.embedded.add, as_unicode(name)))

    def _nearest_first(self, table: Table, folder: str) -> tuple[Matcher, dict[str, list[Sequence[str]]]]:
        """Return how a table's paths find images, in its own folder if they can, and the columns that do."""
        for start in dict.fromkeys([folder and f"{folder}/", ""]):
            match = functools.partial(_match_below, start, [*self.images, *self.embedded.digests])
            if fitting := columns_that_fit(table, match):
                break
        return match, fitting

    def _listing(self, table: Table, folder: str, split: Split | None) -> Listing:
        if not table.places:
            raise InputError(f"{table.name} has no rows under its header.")
        match, fitting = self._nearest_first(table, folder)
        column = path_column(table, fitting, self.columns)
        if column is None:
            raise self.columns.missing("path", table.cells, table.name)
        if not (table.is_numbered or self.columns.fitting("path", [column])) and match([path_in(column)]):
            return self._listing(table.without_header(), folder, split)
        others = [each for each in table.cells if each != column and each not in fitting]
        labels = label_columns(table, others, self.columns)
        rest = {each: table.texts[each] for each in others if each not in labels}
        written, split_columns = splits_in(rest, self.columns, table.name, table.places)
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


def _match_below(start: str, images: Collection[str], paths: Collection[str]) -> dict[str, list[str]]:
    names = [image.removeprefix(start) for image in images if image.startswith(start)]
    return {path: [start + name for name in found] for path, found in match_files(paths, names).items()}
