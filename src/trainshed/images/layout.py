"""Finds the labelled pictures in a source: a folder for each class, or IDX files."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, emit
from trainshed.formats.idx import read_idx
from trainshed.images.standalone.reader import FORMATS
from trainshed.records import Split
from trainshed.sources.fetch import Files
from trainshed.store.digests import bytes_digest

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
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
IDX_IMAGES = re.compile(r"(?:.*[/_-])?(train|test|t10k)-images[-.]idx3-ubyte(?:\.gz)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    label: str
    digest: str
    split: Split | None  # None where the source does not say.
    content: Path | NDArray[np.uint8]


def find_examples(files: Files) -> list[Example]:
    idx_images = [match for name in files.digests if (match := IDX_IMAGES.fullmatch(name))]
    examples = list(_from_idx(files, idx_images) if idx_images else _from_folders(files))
    if not examples:
        found = f"It holds {some_of(files.digests)}" if files.digests else "It is empty"
        raise InputError(
            f"{files.origin} has no labelled pictures. {found}. Put each class's pictures in a folder "
            "named for the class, with or without train/ and test/ above them."
        )
    return examples


def _from_idx(files: Files, matches: list[re.Match[str]]) -> Iterator[Example]:
    # Of a file that is there both zipped and unzipped, one is enough.
    for match in {match[0].removesuffix(".gz"): match for match in matches}.values():
        expected = re.sub(r"(?i)images([-.])idx3", r"labels\1idx1", match[0]).removesuffix(".gz")
        partner = next(
            (name for name in files.digests if name.removesuffix(".gz").lower() == expected.lower()), None
        )
        if partner is None:
            raise InputError(f"{files.origin} has {match[0]} but not its labels, {expected}.")
        images, labels = read_idx(files.root / match[0], rank=3), read_idx(files.root / partner, rank=1)
        if len(images) != len(labels):
            raise InputError(
                f"{match[0]} has {len(images):,} images but {partner} has {len(labels):,} labels."
            )
        split = SPLIT_NAMES[match[1].lower()]
        for row, (pixels, label) in enumerate(zip(images, labels, strict=True)):
            yield Example(f"{match[0]}#{row}", str(label), bytes_digest(pixels.tobytes()), split, pixels)


def _from_folders(files: Files) -> Iterator[Example]:
    paths = {name: name.split("/") for name in files.digests if _is_picture(files.root / name)}
    depth = _wrapping_depth(list(paths.values()))
    # A split's folder holds class folders, which tells train/ from a class of trains.
    has_splits = any(len(path) > depth + 2 and path[depth].lower() in SPLIT_NAMES for path in paths.values())
    class_depth = depth + has_splits
    unlabelled = []
    for name, path in paths.items():
        split = SPLIT_NAMES.get(path[depth].lower()) if has_splits and len(path) > depth else None
        if len(path) < class_depth + 2 or (has_splits and split is None):
            unlabelled.append(name)
            continue
        label = unicodedata.normalize("NFC", path[class_depth])  # macOS writes accents decomposed.
        yield Example(name, label, files.digests[name], split, files.root / name)
    if 0 < len(unlabelled) < len(paths):
        place = "a class folder under train/, val/ or test/" if has_splits else "a class folder"
        emit(
            Caution(
                f"{len(unlabelled):,} picture(s) are not in {place}, and are left out: {some_of(unlabelled)}."
            )
        )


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


def _is_picture(path: Path) -> bool:
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return True
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
