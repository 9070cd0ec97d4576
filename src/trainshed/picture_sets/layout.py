"""Finds the labelled pictures in a source: a folder for each class, a table of labels, or IDX files."""

import math
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, emit
from trainshed.formats.idx import read_idx
from trainshed.formats.split_names import SPLIT_NAMES
from trainshed.formats.text import as_unicode
from trainshed.picture_sets.reader import FORMATS, looks_like_a_picture
from trainshed.picture_sets.settings import Data
from trainshed.picture_sets.tables import label_pictures
from trainshed.records import Split
from trainshed.sources.fetch import Files, changed
from trainshed.store.digests import bytes_digest

# A file with one of these is reported if it cannot be read. Any other is taken only if it opens as a picture.
PICTURE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
}
OWN_TABLES = ("labels.csv", "labels.tsv")
IDX_IMAGES = re.compile(r"(?:.*[/_-])?(train|test|t10k)-images[-.]idx3-ubyte(?:\.gz)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    label: str
    digest: str
    split: Split | None  # None where the source does not say.
    # Where it lies, in two parts. The first is shared, since there may be millions of examples.
    among: Path | NDArray[np.uint8] | Sequence[bytes]
    place: str | int

    @property
    def content(self) -> Path | NDArray[np.uint8] | bytes:
        """The image's file, its pixels, or the bytes of a file that a table embeds."""
        return self.among / str(self.place) if isinstance(self.among, Path) else self.among[int(self.place)]


def find_examples(files: Files, data: Data) -> list[Example]:
    idx_images = [match for name in files.digests if (match := IDX_IMAGES.fullmatch(name))]
    is_idx = idx_images and not files.table
    examples = list(_from_idx(files, idx_images, data) if is_idx else _from_files(files, data))
    if not examples:
        found = f"It holds {_some(files.digests)}" if files.digests else "It is empty"
        raise InputError(
            f"{files.origin} has no labelled pictures. {found}. Put each class's pictures in a folder "
            "named for the class, with or without train/ and test/ above them, "
            "or give a CSV file of path and label as data.labels."
        )
    return examples


def read_unchanged(file: Path, digest: str) -> bytes:
    try:
        content = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise changed(file) from None
    if bytes_digest(content) != digest:  # Else what is new would be cached under the old key.
        raise changed(file)
    return content


def _from_idx(files: Files, matches: list[re.Match[str]], data: Data) -> Iterator[Example]:
    # Downloads often hold a file twice: zipped and unzipped, or again in a folder of its name.
    by_split: dict[Split, dict[str, list[Example]]] = defaultdict(dict)
    for match in matches:
        split = SPLIT_NAMES[match[1].lower()]
        by_split[split][match[0]] = list(_read_idx_pair(files, match[0], split, data))
    for copies in by_split.values():
        first, *others = copies.values()
        if any(_rows_of(other) != _rows_of(first) for other in others):
            raise InputError(f"{files.origin} holds more than one data set: {_some(copies)}. Keep one.")
        yield from first


def _rows_of(examples: list[Example]) -> list[tuple[str, str]]:
    return [(example.digest, example.label) for example in examples]


def _read_idx_pair(files: Files, name: str, split: Split, data: Data) -> Iterator[Example]:
    expected = re.sub(r"(?i)images([-.])idx3", r"labels\1idx1", name).removesuffix(".gz")
    partners = [other for other in files.digests if other.lower().removesuffix(".gz") == expected.lower()]
    if not partners:
        raise InputError(f"{files.origin} has {name} but not its labels, {expected}.")
    images = read_idx(files.root / name, 3, data.limits)
    labels = read_idx(files.root / partners[0], 1, data.limits)
    if (pixels := math.prod(images.shape[1:])) > data.max_pixels:
        raise too_large(name, f"{pixels:,} pixels", data.max_pixels)
    if len(images) != len(labels):
        raise InputError(f"{name} has {len(images):,} images but {partners[0]} has {len(labels):,} labels.")
    for row, label in enumerate(labels):
        digest = bytes_digest(images[row].tobytes())
        yield Example(f"{as_unicode(name)}#{row}", sys.intern(str(label)), digest, split, images, row)


def too_large(name: str, size: str, limit: int) -> InputError:
    return InputError(
        f"{as_unicode(name)} has {size}, past data.max_pixels={limit}. "
        "Remove it or scale it down; or, with the memory for it, raise that limit."
    )


def _from_files(files: Files, data: Data) -> Iterator[Example]:
    pictures = [name for name in files.digests if _has_picture_suffix(name) or is_picture(files.root / name)]
    table = files.table or _own_table(files, pictures)
    if table is None:
        yield from _from_folders(files, pictures)
        return
    for name, (label, split) in sorted(label_pictures(table, pictures, files.origin, data).items()):
        yield Example(as_unicode(name), label, files.digests[name], split, files.root, name)


def _own_table(files: Files, pictures: list[str]) -> Path | None:
    """The source's own labels.csv, unless its folders are classes."""
    tables = [name for name in files.digests if name.lower().rpartition("/")[2] in OWN_TABLES]
    if len(tables) != 1:
        return None
    depth, splits = _above_classes(pictures)
    folders = {name.lower().rpartition("/")[2] for name in _folders(pictures, depth + bool(splits))}
    if len(folders - SPLIT_NAMES.keys()) < 2:
        read_unchanged(files.root / tables[0], files.digests[tables[0]])
        return files.root / tables[0]
    emit(
        Caution(f"The folders give the labels, and {_some(tables)} is not read. To use it, set data.labels.")
    )
    return None


def _above_classes(pictures: list[str]) -> tuple[int, dict[str, Split]]:
    """How many lone folders there are, and the splits below them."""
    counts = Counter(name.rpartition("/")[0] for name in pictures if "/" in name)
    folders = {tuple(folder.split("/")): count for folder, count in counts.items()}
    depth = _wrapping_depth(folders)
    return depth, _split_folders(
        {path[depth:]: count for path, count in folders.items() if len(path) > depth}
    )


def _from_folders(files: Files, pictures: list[str]) -> Iterator[Example]:
    depth, splits = _above_classes(pictures)
    class_depth = depth + bool(splits)
    unlabelled = []
    for name in pictures:
        path = name.split("/")
        if len(path) < class_depth + 2 or (splits and path[depth] not in splits):
            unlabelled.append(name)
            continue
        label = _class_of(path[class_depth], files.origin)
        yield Example(as_unicode(name), label, files.digests[name], splits.get(path[depth]), files.root, name)

    if 0 < len(unlabelled) < len(pictures):
        place = f"a class folder under {_some(splits)}" if splits else "a class folder"
        emit(
            Caution(
                f"{len(unlabelled):,} picture(s) are not in {place}, and are left out: {_some(unlabelled)}."
            )
        )
    if not pictures:
        return
    with_files = _folders(files.digests, class_depth)
    if barren := with_files - _folders(pictures, class_depth):
        emit(
            Caution(f"These folders hold files but no {', '.join(FORMATS)} picture: {_some(sorted(barren))}.")
        )
    if empty := _folders((f"{name}/" for name in files.empty_folders), class_depth) - with_files:
        emit(Caution(f"These class folders are empty: {_some(sorted(empty), 10)}."))


def _class_of(folder: str, origin: str) -> str:
    if as_unicode(folder) != folder:
        raise InputError(
            f"{origin} has the class folder {as_unicode(folder)}, whose name is not UTF-8. Rename it."
        )
    return sys.intern(unicodedata.normalize("NFC", folder))  # macOS writes accents decomposed.


def _some(names: Iterable[str], most: int = 3) -> str:
    return as_unicode(some_of(names, most))


def _folders(names: Iterable[str], depth: int) -> set[str]:
    return {"/".join(name.split("/")[: depth + 1]) for name in names if name.count("/") > depth}


def _split_folders(counts: dict[tuple[str, ...], int]) -> dict[str, Split]:
    """The top folders that are splits; none if they are classes, one of which may be of trains."""
    nesting: Counter[str] = Counter()
    for (folder, *inner), count in counts.items():
        nesting[folder] += count if inner else -count
    holding_folders = [folder for folder, balance in nesting.items() if balance > 0]
    splits = {
        folder: SPLIT_NAMES[word.lower()]
        for folder in holding_folders
        for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", folder)  # As in seg_train or TestSet.
        if word.lower() in SPLIT_NAMES
    }
    return splits if len(splits) == len(holding_folders) or len(set(splits.values())) > 1 else {}


def _wrapping_depth(paths: Collection[tuple[str, ...]]) -> int:
    """How many lone folders, such as an archive's own, lie above the splits or the classes."""
    depth = 0
    while True:
        folders = {path[depth] for path in paths if len(path) > depth}
        below = {path[depth + 1].lower() for path in paths if len(path) > depth + 1}
        if len(folders) != 1 or not below:
            return depth
        # An archive named train.zip often unpacks to train/train/.
        if folders.pop().lower() in SPLIT_NAMES and not below <= SPLIT_NAMES.keys():
            return depth
        depth += 1


def _has_picture_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in PICTURE_SUFFIXES


def is_picture(path: Path) -> bool:
    if _has_picture_suffix(path.name):
        return True
    try:
        with path.open("rb") as file:
            return looks_like_a_picture(file)
    except OSError:
        return False
