"""Gives each image of a source its label and its split, from the tables that list it or from its folders.

`label_images` has the steps, and `_prefers_tables` has the rules for a source that has both.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from trainshed.data.formats.label_columns import read_labels
from trainshed.data.formats.text import some_files
from trainshed.data.images.folders import YEAR, Folder, Folders, class_folder, folder_of, some_folders
from trainshed.data.images.listings import Listing, Tables, unmatched_error
from trainshed.data.images.settings import Data
from trainshed.errors import InputError, list_some
from trainshed.events import warn
from trainshed.records import Split
from trainshed.serving.image_reader import FORMATS

Value = TypeVar("Value", bound=str)
MIN_PLACEHOLDERS = 10  # Fewer test images may have one label by chance.
LABEL_WORD = re.compile("label|class", re.IGNORECASE)


@dataclass(frozen=True)
class Labelling:
    """Each image's label and split, and in words where they came from."""

    labels: dict[str, str]
    splits: dict[str, Split | None]
    labelled_by: str  # As in "their folders".
    split_by: str


def label_images(tables: Tables, data: Data) -> Labelling:
    """Label the images by the tables or by the folders. A split in a table overrides the folder's."""
    folders, label_column = tables.folders, data.columns.get("label")
    try:
        classes, folder_fault = folders.class_folders(tables.files.origin, label_column == ""), None
    except InputError as error:  # It matters only if no table gives the labels.
        classes, folder_fault = {}, error
    by_folder = {
        image: classes[folder] for image in tables.images if (folder := class_folder(image, classes))
    }
    trained = {label for image, label in by_folder.items() if folders.split_of(image) in (None, "train")}
    in_classes = {image: label for image, label in by_folder.items() if label in trained}
    listings = tables.listings(has_classes=len(trained) > 1)
    if tables.files.setting == "data.source":  # A test source may have another layout.
        _check_columns_are_used(listings, tables, data)

    if label_column == "" or not listings:
        from_tables = False
    elif label_column or tables.files.table or len(trained) < 2:
        from_tables = True
    else:
        from_tables = _prefers_tables(listings, in_classes, len(tables.images))

    if from_tables:
        labels, labelled_by = _labels_from_tables(listings, tables, data), _describe_labels(listings)
    else:
        if len(set(by_folder.values())) < 2 and (fault := next(iter(tables.faults), folder_fault)):
            raise fault
        labels, labelled_by = by_folder, "their folders"
        if held_out := [each for each in listings if _labels_held_out_images(each, in_classes, folders)]:
            columns = (read_labels(each.table, each.label_columns, tables.columns) for each in held_out)
            labels = by_folder | _value_per_image(held_out, columns, "label") | in_classes
            labelled_by = f"their folders and {_table_names(held_out)}"
        _report_unused_folders(classes, labels, tables)

    in_tables = _value_per_image(listings, (each.splits for each in listings), "split", among=labels)
    splits = {image: in_tables.get(image) or folders.split_of(image, labels[image]) for image in labels}
    if from_tables:
        _refuse_placeholders(labels, splits)
    return Labelling(labels, splits, labelled_by, _describe_splits(listings, folders, in_tables, splits))


def _check_columns_are_used(listings: list[Listing], tables: Tables, data: Data) -> None:
    if not listings and any(data.columns.values()):
        no_table = InputError(f"data.columns is set, but no table lists {tables.files.origin}.")
        raise next(iter(tables.faults), no_table)
    if data.columns.get("split") and not any(listing.split_columns for listing in listings):
        raise tables.columns.missing("split", listings[0].table.cells, listings[0].table.name)


def _prefers_tables(listings: list[Listing], by_folder: Mapping[str, str], image_count: int) -> bool:
    """Decide between tables and class folders, where either could give the labels. The first rule wins."""
    listings = [each for each in listings if any(_cells_and_folders(each, each.path_column, by_folder))]
    labelled = [each for each in listings if each.label_columns]
    names, classes = _table_names(listings), set(by_folder.values())

    # 1. The folders, if no table lists their images or if its one-hot columns are their names.
    if not listings or any(_are_classes(each.label_columns, classes) for each in labelled):
        return False

    # 2. The folders, if a column only repeats them.
    if (conflicts := _count_conflicts(listings, by_folder)) is not None:
        if conflicts:
            warn(
                f"The folders give the labels, though {conflicts:,} row(s) of {names} give another. "
                "To use the table, set data.columns.label."
            )
        return False

    # 3. The tables, if they plainly label most images. A category or a target may be anything else about
    # the images, so it counts only where the folders are batches.
    are_batches, listed = _are_batches(classes), _listed_images(labelled)
    named = [each.label_columns[0] for each in labelled if each.has_label_name]
    if named and (are_batches or any(map(LABEL_WORD.search, named))) and len(listed) > image_count / 2:
        warn(
            f"The labels come from {names}, so the folders {list_some(sorted(classes))} are no classes. "
            "If they are, set data.columns.label=''."
        )
        return True

    # 4. The user must choose, if a column could be the label by its name or because its values repeat.
    values = {text for each in labelled for text in each.table.texts[each.label_columns[0]]}
    has_other_columns = any(len(each.table.cells) > 1 + len(each.split_columns) for each in listings)
    if named or 0 < len(values) <= len(listed) / 2 or (are_batches and has_other_columns):
        raise InputError(
            f"Either {names} or the folders {list_some(sorted(classes))} could give the labels. Set "
            f"data.columns.label to one of {list_some(listings[0].table.cells, 20)}, "
            "or to '' for the folders."
        )

    # 5. Otherwise the folders.
    if has_other_columns:
        warn(f"The folders give the labels. To take them from {names}, set data.columns.label.")
    return False


def _count_conflicts(listings: list[Listing], by_folder: Mapping[str, str]) -> int | None:
    """Count the rows that contradict the folders, in the columns that repeat them. None if none does."""
    classes = set(by_folder.values())
    label_columns = [(each, column) for each in listings for column in each.label_columns]
    candidates = label_columns or [(each, column) for each in listings for column in each.table.texts]
    if not label_columns and _are_batches(classes):  # A column that gives the batch is no label.
        candidates = [(each, column) for each, column in candidates if LABEL_WORD.search(column)]
    counts = []
    for listing, column in candidates:
        pairs = list(_cells_and_folders(listing, column, by_folder))
        if _repeats_folders(pairs, classes):
            counts.append(sum(cell != folder for cell, folder in pairs if cell in classes))
    if not counts:
        return None
    return sum(counts) if label_columns else min(counts)


def _are_batches(folders: set[str]) -> bool:
    """Return whether folders are counted, as in part_1, or dated. Bare numbers and codes are classes."""
    words = {re.sub(r"\d+", "", name) for name in folders}
    numbers = [int(number) for name in folders for number in re.findall(r"\d+", name)[-1:]]
    are_counted = len(words) == 1 and any(words) and max(numbers) - min(numbers) < 100 * len(folders)
    return are_counted or all(map(YEAR.search, folders))


def _cells_and_folders(
    listing: Listing, column: str, by_folder: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield each filled cell of a column with the class folder of its row's image."""
    for text, images in zip(listing.table.texts[column], listing.images, strict=True):
        if text and images and images[0] in by_folder:
            yield text, by_folder[images[0]]


def _repeats_folders(pairs: Sequence[tuple[str, str]], classes: set[str]) -> bool:
    """Return whether a column holds the folders' names, or one name or number for each folder."""
    cells, folders = {cell for cell, _ in pairs}, {folder for _, folder in pairs}
    return _are_classes(cells, classes) or 1 < len(cells) == len(folders) == len(set(pairs))


def _are_classes(names: Iterable[str], classes: set[str]) -> bool:
    """Return whether most of the names are classes, ignoring case."""
    plain = {name.strip().casefold() for name in names}
    return len(plain & {name.casefold() for name in classes}) > len(plain) / 2


def _labels_from_tables(listings: list[Listing], tables: Tables, data: Data) -> dict[str, str]:
    labelled = [listing for listing in listings if listing.label_columns]
    training = [listing for listing in listings if not listing.is_held_out] or listings
    if not any(listing.label_columns for listing in training):
        widest = max((listing.table for listing in training), key=lambda table: len(table.cells))
        raise tables.columns.missing("label", widest.cells, widest.name)
    columns = [read_labels(listing.table, listing.label_columns, tables.columns) for listing in labelled]
    if not any(map(any, columns)):
        raise InputError(f"{_table_names(labelled)} has no label in any row.")
    for listing, column in zip(labelled, columns, strict=True):
        _report_missing_images(listing, column, tables, data)
    labels = _value_per_image(labelled, columns, "label")
    _report_unused_rows(listings, labels, tables, data)
    return labels


def _labels_held_out_images(listing: Listing, in_classes: Mapping[str, str], folders: Folders) -> bool:
    """Return whether a table gives the folders' classes to held-out images that lie in no class folder."""
    if len(listing.label_columns) != 1:
        return False
    return _are_classes(listing.table.texts[listing.label_columns[0]], set(in_classes.values())) and any(
        images[0] not in in_classes and (split or folders.split_of(images[0])) in ("val", "test")
        for images, split in zip(listing.images, listing.splits, strict=True)
        if images
    )


def _value_per_image(
    listings: list[Listing],
    columns: Iterable[Sequence[Value | None]],
    what: str,
    among: Mapping[str, str] = {},
) -> dict[str, Value]:
    """Return the label or the split that the rows give each image. Two that differ are refused."""
    found: dict[str, tuple[Value, str]] = {}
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
            first, place = found.setdefault(images[0], (value, where))
            if first != value:
                raise InputError(
                    f"{some_files(images)} is {first} ({place}) and also {value} ({where}). "
                    f"An image has one {what}: keep one row."
                )
    return {image: value for image, (value, _) in found.items()}


def _refuse_placeholders(labels: Mapping[str, str], splits: Mapping[str, Split | None]) -> None:
    trained = {label for image, label in labels.items() if splits[image] in (None, "train")}
    test = [label for image, label in labels.items() if splits[image] == "test"]
    if len(test) >= MIN_PLACEHOLDERS and len(set(test)) == 1 and set(test) < trained:
        raise InputError(
            f"All {len(test):,} test images have the label {test[0]}, which seems to stand in for "
            "unknown labels. Empty those cells, or take the test split out of the source."
        )


def _report_missing_images(listing: Listing, labels: list[str], tables: Tables, data: Data) -> None:
    """Refuse labelled rows that name no image, or skip them with a warning if they are few."""
    table, paths = listing.table, listing.table.texts[listing.path_column]
    rows = [row for row, label in enumerate(labels) if label]
    if not (missing := [row for row in rows if not listing.images[row]]):
        return
    if pathless := [row for row in missing if not paths[row]]:
        raise InputError(f"{table.places[pathless[0]]} has no path. Fill it in, or remove the row.")
    if len(missing) == len(rows):
        raise unmatched_error(table, listing.path_column, tables.images, tables.files.origin)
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


def _report_unused_rows(listings: list[Listing], labels: dict[str, str], tables: Tables, data: Data) -> None:
    """Warn of rows with no label, of images with no row, and of tables that were not read."""
    blank = [
        where
        for listing in listings
        for where, images in zip(listing.table.places, listing.images, strict=True)
        if images and labels.keys().isdisjoint(images)
    ]
    if blank:
        warn(f"{len(blank):,} row(s) have no label, and are left out: {list_some(blank)}.")
    locations = (location for each in data.locations().values() for location in each)
    # A table that is the source brings along whatever any column names, such as masks.
    if not any(each.names_files and str(each) == tables.files.origin for each in locations):
        listed = _listed_images(listings)
        unlisted = [image for image in tables.images if image not in listed]
        _report_left_out(unlisted, labels, tables.folders, f"are not in {_table_names(listings)}")
    for fault in tables.faults:
        warn(f"A table is not read. {fault}")


def _report_unused_folders(classes: Mapping[Folder, str], labels: Mapping[str, str], tables: Tables) -> None:
    """Warn of images outside the class folders, and of folders beside those that hold no image."""
    if not labels:
        return
    unlabelled = [image for image in tables.images if image not in labels]
    _report_left_out(unlabelled, labels, tables.folders, "are not in a class folder, or are masks")
    levels = {folder[:-1] for folder in classes}

    def imageless_folders(files: Iterable[str]) -> set[Folder]:
        found = {
            folder[: len(level) + 1]
            for folder in set(map(folder_of, files))
            for level in levels
            if folder[:-1][: len(level)] == level
        }
        return {folder for folder in found if folder and folder not in tables.folders.total}

    if with_files := imageless_folders(tables.files.digests):
        formats = ", ".join(FORMATS)
        warn(f"These folders hold files but no {formats} image: {some_folders(sorted(with_files))}.")
    if empty := imageless_folders(f"{name}/" for name in tables.files.empty_folders) - with_files:
        warn(f"These class folders are empty: {some_folders(sorted(empty), 10)}.")


def _report_left_out(images: list[str], labels: Mapping[str, str], folders: Folders, cause: str) -> None:
    used = set(map(folders.split_folder, labels))
    in_splits = {image: folders.split_folder(image) for image in images}
    if unlabelled := sorted({folder for folder in in_splits.values() if folder and folder not in used}):
        warn(f"Splits with no labels, which are left out: {some_folders(unlabelled)}.")
    if rest := [image for image, folder in in_splits.items() if folder not in unlabelled]:
        warn(f"{len(rest):,} image(s) {cause}, and are left out: {some_files(rest)}.")


def _describe_labels(listings: list[Listing]) -> str:
    labelled = [listing for listing in listings if listing.label_columns]
    first, *more = labelled[0].label_columns
    column = "a column for each class" if more else f"the column {first.strip()}"
    return f"{column} of {_table_names(labelled)}, matched by {labelled[0].path_column.strip()}"


def _describe_splits(
    listings: list[Listing],
    folders: Folders,
    in_tables: Mapping[str, Split],
    splits: Mapping[str, Split | None],
) -> str:
    if columns := dict.fromkeys(column.strip() for each in listings for column in each.split_columns):
        return f"the column {list_some(columns)}"
    if in_tables:
        return _table_names(listing for listing in listings if any(listing.splits))
    split_folders = {folders.split_folder(image) or () for image, split in splits.items() if split}
    return some_folders(sorted(split_folders))


def _listed_images(listings: Iterable[Listing]) -> set[str]:
    return {image for listing in listings for images in listing.images for image in images}


def _table_names(listings: Iterable[Listing]) -> str:
    return list_some(listing.table.name for listing in listings)
