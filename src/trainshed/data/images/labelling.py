"""Gives each image of a source its label and its split, from the tables that list it or from its folders."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from trainshed.data.formats.labels import read_labels
from trainshed.data.formats.text import some_files
from trainshed.data.images.folders import YEAR, Folder, Folders, class_folder, folder_of, shown
from trainshed.data.images.settings import Data
from trainshed.data.images.tables import Listing, Tables, unmatched
from trainshed.errors import InputError, list_some
from trainshed.events import warn
from trainshed.records import Split
from trainshed.serving.image_reader import FORMATS

Value = TypeVar("Value", bound=str)
MIN_PLACEHOLDERS = 10
LABEL_WORD = re.compile("label|class", re.IGNORECASE)


@dataclass(frozen=True)
class Labelling:
    labels: dict[str, str]
    splits: dict[str, Split | None]
    labelled_by: str  # As in "their folders".
    split_by: str


def label_images(tables: Tables, data: Data) -> Labelling:
    folders, origin = tables.folders, tables.files.origin
    try:
        classes, fault = folders.class_folders(origin, is_told=data.columns.get("label") == ""), None
    except InputError as error:
        classes, fault = {}, error
    by_folder = {
        image: classes[folder] for image in tables.images if (folder := class_folder(image, classes))
    }
    trained = {label for image, label in by_folder.items() if folders.split_of(image) in (None, "train")}
    in_classes = {image: label for image, label in by_folder.items() if label in trained}
    listings = tables.listings(has_classes=len(trained) > 1)
    is_the_source = tables.files.setting == "data.source"  # A test source may have another layout.
    if is_the_source and not listings and any(data.columns.values()):
        raise next(iter(tables.faults), InputError(f"data.columns is set, but no table lists {origin}."))

    if is_the_source and data.columns.get("split") and not any(listing.split_columns for listing in listings):
        raise tables.columns.missing("split", listings[0].table.cells, listings[0].table.name)

    if data.columns.get("label") == "" or not listings:
        from_tables = False
    else:
        is_told = bool(tables.files.table) or "label" in data.columns
        from_tables = is_told or len(trained) < 2 or _tables_win(listings, in_classes, tables)
    if from_tables:
        labels, labelled_by = _table_labels(listings, tables, data), _label_columns(listings)
    else:
        if len(set(by_folder.values())) < 2 and (first := next(iter(tables.faults), fault)):
            raise first
        labels, labelled_by = by_folder, "their folders"
        if held_out := _held_out_listings(listings, in_classes, tables):
            columns = (read_labels(each.table, each.label_columns, tables.columns) for each in held_out)
            labels = _by_image(held_out, columns, "label")
            labels, labelled_by = by_folder | labels | in_classes, f"their folders and {_names(held_out)}"
        _report_folders(classes, labels, tables)
    written = _by_image(listings, (listing.splits for listing in listings), "split", among=labels)
    splits = {image: written.get(image) or folders.split_of(image, label) for image, label in labels.items()}
    if from_tables:
        _refuse_placeholders(labels, splits)
    return Labelling(labels, splits, labelled_by, _split_sources(listings, folders, written, splits))


def _refuse_placeholders(labels: Mapping[str, str], splits: Mapping[str, Split | None]) -> None:
    trained = {label for image, label in labels.items() if splits[image] in (None, "train")}
    test = [label for image, label in labels.items() if splits[image] == "test"]
    if len(test) >= MIN_PLACEHOLDERS and len(set(test)) == 1 and set(test) < trained:
        raise InputError(
            f"All {len(test):,} test images have the label {test[0]}, which seems to stand in for "
            "unknown labels. Empty those cells, or take the test split out of the source."
        )


def _held_out_listings(
    listings: list[Listing], in_classes: Mapping[str, str], tables: Tables
) -> list[Listing]:
    """Return the tables that give the folders' classes to held-out images in no class folder."""
    return [
        listing
        for listing in listings
        if len(listing.label_columns) == 1
        and _is_classes(listing.table.texts[listing.label_columns[0]], set(in_classes.values()))
        and any(
            images
            and images[0] not in in_classes
            and (split or tables.folders.split_of(images[0])) in ("val", "test")
            for images, split in zip(listing.images, listing.splits, strict=True)
        )
    ]


def _tables_win(listings: list[Listing], by_folder: Mapping[str, str], tables: Tables) -> bool:
    """Decide between tables and folders, where either could give the labels."""
    listings = [each for each in listings if any(_pairs(each, each.path_column, by_folder))]
    names, classes = _names(listings), set(by_folder.values())
    labelled = [listing for listing in listings if listing.label_columns]
    if not listings or any(_is_classes(each.label_columns, classes) for each in labelled):
        return False
    are_batches = _are_batches(classes)
    # For each column that repeats the folders, the rows in which it gives another class.
    alike = [
        sum(text != folder for text, folder in pairs if text in classes)
        for listing in labelled or listings
        for column in listing.label_columns or listing.table.texts
        if labelled or not are_batches or LABEL_WORD.search(column)
        if _repeats_folders(pairs := list(_pairs(listing, column, by_folder)), classes)
    ]
    if alike:
        if other := sum(alike) if labelled else min(alike):
            warn(
                f"The folders give the labels, though {other:,} row(s) of {names} give another. "
                "To use the table, set data.columns.label."
            )
        return False
    listed = {image for listing in labelled for images in listing.images for image in images}
    is_named = any(listing.is_named for listing in labelled)
    # A category or a target may be anything else about the images.
    is_label = any(LABEL_WORD.search(each.label_columns[0]) for each in labelled if each.is_named)
    if (is_label or (is_named and are_batches)) and len(listed) > len(tables.images) / 2:
        warn(
            f"The labels come from {names}, so the folders {list_some(sorted(classes))} are no classes. "
            "If they are, set data.columns.label=''."
        )
        return True
    values = {text for listing in labelled for text in listing.table.texts[listing.label_columns[0]]}
    has_columns = any(len(listing.table.cells) > 1 + len(listing.split_columns) for listing in listings)
    if is_named or 0 < len(values) <= len(listed) / 2 or (are_batches and has_columns):
        raise InputError(
            f"Either {names} or the folders {list_some(sorted(classes))} could give the labels. Set "
            f"data.columns.label to one of {list_some(listings[0].table.cells, 20)}, "
            "or to '' for the folders."
        )
    if has_columns:
        warn(f"The folders give the labels. To take them from {names}, set data.columns.label.")
    return False


def _are_batches(folders: set[str]) -> bool:
    """Whether folders are counted, as part_1 and part_2 are, or dated. Bare numbers and codes are classes."""
    words = {re.sub(r"\d+", "", name) for name in folders}
    numbers = [int(number) for name in folders for number in re.findall(r"\d+", name)[-1:]]
    are_counted = len(words) == 1 and any(words) and max(numbers) - min(numbers) < 100 * len(folders)
    return are_counted or all(map(YEAR.search, folders))


def _pairs(listing: Listing, column: str, by_folder: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for text, images in zip(listing.table.texts[column], listing.images, strict=True):
        if text and images and images[0] in by_folder:
            yield text, by_folder[images[0]]


def _repeats_folders(pairs: Sequence[tuple[str, str]], classes: set[str]) -> bool:
    """Whether a column holds the folders' names, or one name or number for each folder."""
    texts, folders = ({pair[side] for pair in pairs} for side in (0, 1))
    return _is_classes(texts, classes) or 1 < len(texts) == len(folders) == len(set(pairs))


def _is_classes(names: Iterable[str], classes: set[str]) -> bool:
    plain = {name.strip().casefold() for name in names}
    return len(plain & {name.casefold() for name in classes}) > len(plain) / 2


def _table_labels(listings: list[Listing], tables: Tables, data: Data) -> dict[str, str]:
    labelled = [listing for listing in listings if listing.label_columns]
    training = [listing for listing in listings if not all(listing.splits)] or listings
    if not any(listing.label_columns for listing in training):
        widest = max((listing.table for listing in training), key=lambda table: len(table.cells))
        raise tables.columns.missing("label", widest.cells, widest.name)
    columns = [read_labels(listing.table, listing.label_columns, tables.columns) for listing in labelled]
    if not any(map(any, columns)):
        raise InputError(f"{_names(labelled)} has no label in any row.")
    for listing, labels in zip(labelled, columns, strict=True):
        _report_missing(listing, labels, tables, data)
    by_image = _by_image(labelled, columns, "label")

    listed = {image for listing in listings for images in listing.images for image in images}
    blank = [
        where
        for listing in listings
        for where, images in zip(listing.table.places, listing.images, strict=True)
        if by_image.keys().isdisjoint(images) and images
    ]
    if blank:
        warn(f"{len(blank):,} row(s) have no label, and are left out: {list_some(blank)}.")
    places = (place for each in data.locations().values() for place in each)
    names_its_own_files = any(place.names_files and str(place) == tables.files.origin for place in places)
    if not names_its_own_files and (unlisted := [image for image in tables.images if image not in listed]):
        _report_left_out(unlisted, by_image, tables.folders, f"are not in {_names(listings)}")
    for fault in tables.faults:
        warn(f"A table is not read. {fault}")
    return by_image


def _report_missing(listing: Listing, labels: list[str], tables: Tables, data: Data) -> None:
    table, paths = listing.table, listing.table.texts[listing.path_column]
    rows = [row for row, label in enumerate(labels) if label]
    if not (missing := [row for row in rows if not listing.images[row]]):
        return
    for row in (row for row in missing if not paths[row]):
        raise InputError(f"{table.places[row]} has no path. Fill it in, or remove the row.")
    if len(missing) == len(rows):
        raise unmatched(table, listing.path_column, tables.images, tables.files.origin)
    if missing[0] == 0 and paths == list(map(str, range(len(paths)))):
        raise InputError(
            f"The column {listing.path_column} of {table.name} counts the rows from 0, and there is no "
            "image 0, so each label may belong to another image. Add a column of the files' names."
        )
    which = list_some(f"{paths[row]} ({table.places[row]})" for row in missing)
    found = f"{len(missing):,} of {len(rows):,} rows name no image of {tables.files.origin}"
    if len(missing) > data.max_unreadable_share * len(rows):
        raise InputError(
            f"{found}: {which}. Mend or remove them, "
            f"or raise data.max_unreadable_share from {data.max_unreadable_share:g} to skip them."
        )
    warn(f"{found}, and are skipped: {which}.")


def _by_image(
    listings: list[Listing],
    columns: Iterable[Sequence[Value | None]],
    what: str,
    among: Mapping[str, str] = {},
) -> dict[str, Value]:
    """Return the label or the split that the rows give each image. Two that differ are refused."""
    said: dict[str, tuple[Value, str]] = {}
    for listing, values in zip(listings, columns, strict=True):
        paths = listing.table.texts[listing.path_column]
        for value, images, path, where in zip(
            values, listing.images, paths, listing.table.places, strict=True
        ):
            if not value or not images or (among and among.keys().isdisjoint(images)):
                continue
            if len(images) > 1:
                raise InputError(
                    f"{where}: {path} could be any of {some_files(images)}. Give more of its path, or "
                    "give the images' own folder as data.source and the table as data.labels."
                )
            first, place = said.setdefault(images[0], (value, where))
            if first != value:
                raise InputError(
                    f"{some_files(images)} is {first} ({place}) and also {value} ({where}). "
                    f"An image has one {what}: keep one row."
                )
    return {image: value for image, (value, _) in said.items()}


def _report_folders(classes: Mapping[Folder, str], labels: Mapping[str, str], tables: Tables) -> None:
    if not labels:
        return
    if loose := [image for image in tables.images if image not in labels]:
        _report_left_out(loose, labels, tables.folders, "are not in a class folder, or are masks")
    levels = {folder[:-1] for folder in classes}

    def beside_classes(files: Iterable[str]) -> set[Folder]:
        folders = set(map(folder_of, files))
        found = {
            folder[: len(level) + 1]
            for folder in folders
            for level in levels
            if folder[:-1][: len(level)] == level
        }
        return {folder for folder in found if folder and folder not in tables.folders.total}

    barren = beside_classes(tables.files.digests)
    if barren:
        warn(f"These folders hold files but no {', '.join(FORMATS)} image: {shown(sorted(barren))}.")
    if empty := beside_classes(f"{name}/" for name in tables.files.empty_folders) - barren:
        warn(f"These class folders are empty: {shown(sorted(empty), 10)}.")


def _report_left_out(images: list[str], labels: Mapping[str, str], folders: Folders, cause: str) -> None:
    used = set(map(folders.split_folder, labels))
    in_splits = {image: folders.split_folder(image) for image in images}
    if unlabelled := sorted({folder for folder in in_splits.values() if folder and folder not in used}):
        warn(f"Splits with no labels, which are left out: {shown(unlabelled)}.")
    if rest := [image for image, folder in in_splits.items() if folder not in unlabelled]:
        warn(f"{len(rest):,} image(s) {cause}, and are left out: {some_files(rest)}.")


def _label_columns(listings: list[Listing]) -> str:
    labelled = [listing for listing in listings if listing.label_columns]
    first, *more = labelled[0].label_columns
    column = "a column for each class" if more else f"the column {first.strip()}"
    return f"{column} of {_names(labelled)}, matched by {labelled[0].path_column.strip()}"


def _split_sources(
    listings: list[Listing],
    folders: Folders,
    written: Mapping[str, Split],
    splits: Mapping[str, Split | None],
) -> str:
    if columns := dict.fromkeys(column.strip() for each in listings for column in each.split_columns):
        return f"the column {list_some(columns)}"
    if written:
        return _names(listing for listing in listings if any(listing.splits))
    return shown(sorted({folders.split_folder(image) or () for image, split in splits.items() if split}))


def _names(listings: Iterable[Listing]) -> str:
    return list_some(listing.table.name for listing in listings)
