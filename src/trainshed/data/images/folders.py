"""What the folders of a source say of its images: their splits, and their classes."""

import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from trainshed.data.formats.names import SPLIT_NAMES, split_called, split_named_in
from trainshed.data.formats.text import as_unicode, some_files
from trainshed.errors import InputError
from trainshed.records import Split

Folder = tuple[str, ...]
YEAR = re.compile(r"(?<!\d)(19|20)\d\d([01]\d([0-3]\d)?)?(?!\d)")
MASKS = re.compile(r"(.*[ _-])?(masks|trimaps|segmentations)", re.IGNORECASE)
UNLABELLED = re.compile(r"_?(unlabell?ed|unsorted)", re.IGNORECASE)
HOW_TO_LABEL = (
    "Put each class's images in a folder named for the class, with or without train/ and test/ above "
    "them, or give a table of path and label as data.labels."
)


class Folders:
    """The tree of the folders that hold images, with the splits that their names give."""

    def __init__(self, images: Iterable[str]) -> None:
        self.own = Counter(map(folder_of, images))  # The images directly in each folder.
        self.total: Counter[Folder] = Counter()  # Those at any depth below it.
        self.children: dict[Folder, list[Folder]] = defaultdict(list)
        for folder, count in sorted(self.own.items()):
            for depth in range(1, len(folder) + 1):
                if folder[:depth] not in self.total:
                    self.children[folder[: depth - 1]].append(folder[:depth])
                self.total[folder[:depth]] += count
        self.splits = dict(self._splits_below(()))

    def split_folder(self, image: str) -> Folder | None:
        return _outermost_among(folder_of(image), self.splits)

    def split_of(self, image: str, label: str = "") -> Split | None:
        """Return the split that an image's folders give. A folder that is named for its label is none."""
        folder = self.split_folder(image)
        return self.splits[folder] if folder and folder[-1].casefold() != label.casefold() else None

    def class_folders(self, origin: str, takes_outer: bool) -> dict[Folder, str]:
        """Return each class's folders. `takes_outer` chooses the outer level where either could be."""
        folders = [each for each in self._outer_folders(origin) if not UNLABELLED.fullmatch(each[-1])]
        inside = {frozenset(self._subclasses(folder)) for folder in folders}
        # As in treino/cat/ and teste/cat/, or photo/cat/ and sketch/cat/.
        if not takes_outer and len(folders) > 1 and len(inside) == 1 and len(alike := sorted(*inside)) > 1:
            raise InputError(
                f"{origin} has {some_files(alike)} in each of {some_folders(folders)}, so either level "
                "could be the classes. For the inner ones, name the outer ones train, val and test, or give "
                "one of them as data.source. For the outer ones, set data.columns.label=''."
            )
        return {folder: _class_name(folder, origin) for folder in folders}

    def _subclasses(self, folder: Folder) -> Iterator[str]:
        for inner in self.children[folder]:
            if not (inner in self.splits or YEAR.search(inner[-1]) or MASKS.fullmatch(inner[-1])):
                yield inner[-1]

    def _outer_folders(self, origin: str) -> list[Folder]:
        """Return the outermost folders that could be classes, inside the splits if there are any."""
        nested = [folder for folder in self.splits if self._is_nested(folder)]
        parents = sorted({folder[:-1] for folder in nested})
        if len(parents) > 1:
            raise InputError(
                f"{origin} has splits in each of {some_folders(parents)}, with folders inside, so either "
                "level could be the classes. Give one of them as data.source, or a table as data.labels."
            )
        if parents and (classes := self._classes_in_splits(parents[0], nested, origin)):
            return classes
        top = self.children[self._unwrap(())]
        # Trains are a class like any other, and so is valid beside invalid.
        held_out = [each for each in top if self.splits.get(each, "train") != "train"]
        if len(top) > 1 and any(split_called(folder[-1]) for folder in held_out):
            others = [folder for folder in top if folder not in self.splits]
            if len(others) > 1:
                raise InputError(
                    f"{origin} has {some_folders(held_out)} beside {some_folders(others)}, with no class "
                    "folders in it. If it is a split with no labels, move it out of the source. "
                    "If it is a class, rename it."
                )
            raise InputError(f"{origin} has the splits {some_folders(top)}, but no labels. {HOW_TO_LABEL}")
        return top

    def _classes_in_splits(self, parent: Folder, nested: list[Folder], origin: str) -> list[Folder]:
        """Return the class folders inside the splits, or none if the only split is a class of trains."""
        beside = [folder for folder in self.children[parent] if folder not in self.splits]
        train = [folder for folder in nested if self.splits[folder] == "train"]
        classes = [inner for folder in train for inner in self.children[self._unwrap(folder)]]
        if "train" not in self.splits.values():
            classes = beside  # As in cat/, dog/, test/cat/ and test/dog/.
        known = {folder[-1] for folder in classes}
        if set(self.splits.values()) == {"train"} and (rivals := list(filter(self._is_nested, beside))):
            if not (alike := [each for each in rivals if known & {sub[-1] for sub in self.children[each]}]):
                return []
            raise InputError(
                f"{origin} has {some_folders(alike)} beside {some_folders(train)}, with the same folders "
                "inside. If it is held out, name it val or test. If both are classes, give a table as "
                "data.labels."
            )
        for folder in nested:
            if folder not in train:
                classes = classes + self.children[self._unwrap(folder, known)]
        return classes

    def _splits_below(self, parent: Folder) -> Iterator[tuple[Folder, Split]]:
        """Yield the outermost folders that are splits, at any depth."""
        folders = self.children[parent]
        named = {folder: split for folder in folders if (split := split_named_in(folder[-1]))}
        if len(folders) == 1 and not self.own[parent]:
            # An archive's own folder may have any name, and train.zip often unpacks to train/train/.
            inner = dict(self._splits_below(folders[0]))
            is_held_out = SPLIT_NAMES.get(folders[0][-1].lower(), "train") != "train"
            yield from (named if is_held_out and not inner else inner).items()
            return
        if any(folder[-1].lower() == "invalid" for folder in folders):
            named = {folder: split for folder, split in named.items() if folder[-1].lower() != "valid"}
        # A name that says more, such as seg_train or test_tube, is a split only in the company of splits.
        with_folders = set(filter(self._is_nested, folders))
        are_splits = len(set(named.values())) > 1 and (with_folders or len(named) == len(folders))
        for folder in folders:
            if folder in named and (are_splits or split_called(folder[-1]) or with_folders == {folder}):
                yield folder, named[folder]
            else:
                yield from self._splits_below(folder)

    def _is_nested(self, folder: Folder) -> bool:
        """Return whether most of a folder's images lie in folders inside it."""
        return self.own[folder] < self.total[folder] / 2

    def _unwrap(self, folder: Folder, classes: Collection[str] = ()) -> Folder:
        """Pass over lone folders, such as an archive's own or the second of seg_train/seg_train/."""
        while len(inner := self.children[folder]) == 1 and self.children[inner[0]]:
            if inner[0][-1] in classes:
                break
            folder = inner[0]
        return folder


def folder_of(file: str) -> Folder:
    return tuple(file.split("/")[:-1])


def class_folder(file: str, classes: Collection[Folder]) -> Folder | None:
    """Return the class folder that a file lies in. Masks inside one are no examples of it."""
    found = _outermost_among(folder := folder_of(file), classes)
    return None if not found or any(map(MASKS.fullmatch, folder[len(found) :])) else found


def some_folders(folders: Iterable[Folder], max_listed: int = 3) -> str:
    """List the first few folders, for a message."""
    return some_files(("/".join(folder) + "/" for folder in folders), max_listed)


def _outermost_among(folder: Folder, among: Collection[Folder]) -> Folder | None:
    return next((folder[:depth] for depth in range(1, len(folder) + 1) if folder[:depth] in among), None)


def _class_name(folder: Folder, origin: str) -> str:
    if as_unicode(name := folder[-1]) != name:
        raise InputError(
            f"{origin} has the class folder {as_unicode(name)}, whose name is not UTF-8. Rename it."
        )
    return sys.intern(unicodedata.normalize("NFC", name))  # macOS writes accents decomposed.
