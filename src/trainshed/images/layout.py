"""Finds the labelled pictures in a source: a folder for each class, a table of labels, or IDX files."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trainshed.errors import InputError, RunError, some_of
from trainshed.events import Caution, emit
from trainshed.formats.idx import read_idx
from trainshed.images.settings import Data
from trainshed.images.standalone.reader import FORMATS
from trainshed.images.tables import label_pictures
from trainshed.records import Split
from trainshed.sources.fetch import Files
from trainshed.splits import SPLIT_NAMES
from trainshed.store.digests import bytes_digest, digest_of

# A file with one of these is reported if it cannot be read. Any other is taken only if it opens as a picture.
PICTURE_SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".png",
    ".webp",
    ".gif",
    ".bmp",
    ".tif",
    ".tiff",
    ".avif",
    ".heic",
    ".heif",
}
OWN_TABLES = ("labels.csv", "labels.tsv")
IDX_IMAGES = re.compile(r"(?:.*[/_-])?(train|test|t10k)-images[-.]idx3-ubyte(?:\.gz)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    label: str
    digest: str
    split: Split | None  # None where the source does not say.
    content: Path | NDArray[np.uint8]


def find_examples(files: Files, data: Data) -> list[Example]:
    idx_images = [match for name in files.digests if (match := IDX_IMAGES.fullmatch(name))]
    is_idx = idx_images and not files.table
    examples = list(_from_idx(files, idx_images) if is_idx else _from_files(files, data))
    if not examples:
        found = f"It holds {some_of(files.digests)}" if files.digests else "It is empty"
        raise InputError(
            f"{files.origin} has no labelled pictures. {found}. Put each class's pictures in a folder "
            "named for the class, with or without train/ and test/ above them, "
            "or give a CSV file of path and label as data.labels."
        )
    return examples


def read_unchanged(file: Path, digest: str) -> bytes:
    content = file.read_bytes() if file.exists() else b""
    if bytes_digest(content) != digest:  # Else what is new would be cached under the old key.
        raise RunError(f"{file} changed while the run was reading the data. Run again.")
    return content


def _from_idx(files: Files, matches: list[re.Match[str]]) -> Iterator[Example]:
    # Downloads often hold a file twice: zipped and unzipped, or again in a folder of its name.
    by_split: dict[Split, dict[str, list[Example]]] = defaultdict(dict)
    for match in matches:
        split = SPLIT_NAMES[match[1].lower()]
        by_split[split][match[0]] = list(_read_idx_pair(files, match[0], split))
    for copies in by_split.values():
        if len({digest_of([(row.digest, row.label) for row in rows]) for rows in copies.values()}) > 1:
            raise InputError(f"{files.origin} holds more than one data set: {some_of(copies)}. Keep one.")
        yield from next(iter(copies.values()))


def _read_idx_pair(files: Files, name: str, split: Split) -> Iterator[Example]:
    expected = re.sub(r"(?i)images([-.])idx3", r"labels\1idx1", name).removesuffix(".gz")
    partners = [other for other in files.digests if other.lower().removesuffix(".gz") == expected.lower()]
    if not partners:
        raise InputError(f"{files.origin} has {name} but not its labels, {expected}.")
    images, labels = read_idx(files.root / name, rank=3), read_idx(files.root / partners[0], rank=1)
    if len(images) != len(labels):
        raise InputError(f"{name} has {len(images):,} images but {partners[0]} has {len(labels):,} labels.")
    for row, (pixels, label) in enumerate(zip(images, labels, strict=True)):
        yield Example(f"{name}#{row}", str(label), bytes_digest(pixels.tobytes()), split, pixels)


def _from_files(files: Files, data: Data) -> Iterator[Example]:
    paths = {name: name.split("/") for name in files.digests if is_picture(files.root / name)}
    table = files.table or _own_table(files, paths)
    if table is None:
        yield from _from_folders(files, paths)
        return
    for name, (label, split) in sorted(label_pictures(table, paths, files.origin, data).items()):
        yield Example(name, label, files.digests[name], split, files.root / name)


def _own_table(files: Files, paths: dict[str, list[str]]) -> Path | None:
    """The source's own labels.csv, unless its folders are classes."""
    tables = [name for name in files.digests if name.lower().rpartition("/")[2] in OWN_TABLES]
    if len(tables) != 1:
        return None
    depth, splits = _above_classes(paths)
    folders = {name.lower().rpartition("/")[2] for name in _folders(paths, depth + bool(splits))}
    if len(folders - SPLIT_NAMES.keys()) < 2:
        read_unchanged(files.root / tables[0], files.digests[tables[0]])
        return files.root / tables[0]
    emit(Caution(f"The folders give the labels, and {tables[0]} is not read. To use it, set data.labels."))
    return None


def _above_classes(paths: dict[str, list[str]]) -> tuple[int, dict[str, Split]]:
    """How many lone folders there are, and the splits below them."""
    depth = _wrapping_depth(list(paths.values()))
    return depth, _split_folders([path[depth:] for path in paths.values() if len(path) > depth + 1])


def _from_folders(files: Files, paths: dict[str, list[str]]) -> Iterator[Example]:
    depth, splits = _above_classes(paths)
    class_depth = depth + bool(splits)
    unlabelled = []
    for name, path in paths.items():
        if len(path) < class_depth + 2 or (splits and path[depth] not in splits):
            unlabelled.append(name)
            continue
        label = unicodedata.normalize("NFC", path[class_depth])  # macOS writes accents decomposed.
        yield Example(name, label, files.digests[name], splits.get(path[depth]), files.root / name)

    if 0 < len(unlabelled) < len(paths):
        place = f"a class folder under {some_of(splits)}" if splits else "a class folder"
        emit(
            Caution(
                f"{len(unlabelled):,} picture(s) are not in {place}, and are left out: {some_of(unlabelled)}."
            )
        )
    if paths and (barren := _folders(files.digests, class_depth) - _folders(paths, class_depth)):
        emit(
            Caution(
                f"These folders hold files but no {', '.join(FORMATS)} picture: {some_of(sorted(barren))}."
            )
        )


def _folders(names: Iterable[str], depth: int) -> set[str]:
    return {"/".join(name.split("/")[: depth + 1]) for name in names if name.count("/") > depth}


def _split_folders(paths: list[list[str]]) -> dict[str, Split]:
    """The top folders that are splits; none if they are classes, one of which may be of trains."""
    nesting: Counter[str] = Counter()
    for folder, *rest in paths:
        nesting[folder] += 1 if len(rest) > 1 else -1
    holding_folders = [folder for folder, balance in nesting.items() if balance > 0]
    splits = {
        folder: SPLIT_NAMES[word.lower()]
        for folder in holding_folders
        for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", folder)  # As in seg_train or TestSet.
        if word.lower() in SPLIT_NAMES
    }
    return splits if len(splits) == len(holding_folders) or len(set(splits.values())) > 1 else {}


def _wrapping_depth(paths: list[list[str]]) -> int:
    """How many lone folders, such as an archive's own, lie above the splits or the classes."""
    depth = 0
    while True:
        folders = {path[depth] for path in paths if len(path) > depth + 1}
        below = {path[depth + 1].lower() for path in paths if len(path) > depth + 2}
        if len(folders) != 1 or not below:
            return depth
        # An archive named train.zip often unpacks to train/train/.
        if folders.pop().lower() in SPLIT_NAMES and not below <= SPLIT_NAMES.keys():
            return depth
        depth += 1


def is_picture(path: Path) -> bool:
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return True
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
