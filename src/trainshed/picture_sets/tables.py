"""Takes the pictures' labels and splits from a table."""

import posixpath
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, emit
from trainshed.formats.labels import Labelled, read_labels
from trainshed.formats.split_names import SPLIT_NAMES
from trainshed.formats.text import as_unicode
from trainshed.picture_sets.settings import Data
from trainshed.records import Split
from trainshed.sources.matching import match_files

Rows = dict[str, Labelled]  # By the name of the picture.


def label_pictures(
    table: Path, pictures: Collection[str], origin: str, data: Data
) -> dict[str, tuple[str, Split | None]]:
    rows = read_labels(table, table.name)
    meant = match_files([row.path for row in rows], pictures)
    if blank := [row.where for row in rows if not row.label]:
        if len(blank) == len(rows):
            raise InputError(f"{table.name} has no label in any row.")
        emit(Caution(f"{len(blank):,} row(s) have no label, and are left out: {some_of(blank)}."))
    rows = [row for row in rows if row.label]
    _report_missing([row for row in rows if row.path not in meant], len(rows), origin, data)
    by_picture = _one_for_each([row for row in rows if row.path in meant], meant)
    if unlisted := sorted(set(pictures).difference(*meant.values())):
        count = f"{len(unlisted):,} picture(s)"
        emit(Caution(f"{count} are not in {table.name}, and are left out: {as_unicode(some_of(unlisted))}."))
    splits = _written_splits(by_picture) or _folder_splits(by_picture)
    return {name: (row.label, splits.get(name)) for name, row in by_picture.items()}


def _report_missing(missing: list[Labelled], total: int, origin: str, data: Data) -> None:
    if not missing:
        return
    which = some_of(f"{row.path} ({row.where})" for row in missing)
    found = f"{len(missing):,} of {total:,} rows name no picture of {origin}"
    if len(missing) == total:
        raise InputError(f"{found}: {which}. Give the pictures as data.source, and the table as data.labels.")
    if len(missing) > data.max_unreadable_share * total:
        raise InputError(
            f"{found}: {which}. Mend or remove them, "
            f"or raise data.max_unreadable_share from {data.max_unreadable_share:g} to skip them."
        )
    emit(Caution(f"{found}, and are skipped: {which}."))


def _one_for_each(rows: list[Labelled], meant: dict[str, list[str]]) -> Rows:
    by_picture: Rows = {}
    for row in rows:
        name, *others = meant[row.path]
        if others:
            raise InputError(
                f"{row.where}: {row.path} could be any of {some_of(meant[row.path])}. Give more of its path."
            )
        first = by_picture.setdefault(name, row)
        if replace(row, path=first.path, where=first.where) != first:
            one, other = (f"{each.label} {each.split}".rstrip() for each in (first, row))
            raise InputError(f"{name} is {one} ({first.where}) and also {other} ({row.where}). Keep one row.")
    return by_picture


def _written_splits(rows: Rows) -> dict[str, Split]:
    for row in rows.values():
        if row.split and row.split.lower() not in SPLIT_NAMES:
            raise InputError(f"{row.where}: the split {row.split} should be train, val, test or empty.")
    return {name: SPLIT_NAMES[row.split.lower()] for name, row in rows.items() if row.split}


def _folder_splits(rows: Rows) -> dict[str, Split]:
    """Only if all the top folders are splits, since one among others may be of trains."""
    shared = posixpath.commonprefix(list(rows)).rfind("/") + 1
    tops = {name: name[shared:].partition("/")[0].lower() for name in rows}
    are_splits = set(tops.values()) <= SPLIT_NAMES.keys()
    return {name: SPLIT_NAMES[top] for name, top in tops.items()} if are_splits else {}
