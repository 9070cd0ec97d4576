"""Finds the labelled images in a source: in class folders, in tables, or in IDX files."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.cache.digests import bytes_digest
from trainshed.data.classes import refuse_unlearnable
from trainshed.data.formats.idx import read_idx
from trainshed.data.formats.names import SPLIT_NAMES
from trainshed.data.formats.text import as_unicode, some_files
from trainshed.data.images.folders import HOW_TO_LABEL
from trainshed.data.images.labelling import label_images
from trainshed.data.images.listings import EmbeddedImages, Tables
from trainshed.data.images.settings import Data
from trainshed.data.sources.fetch import Files, changed_error
from trainshed.data.splits import check_given_splits, report_source
from trainshed.errors import InputError, list_some
from trainshed.records import SPLITS, Split
from trainshed.serving.image_reader import looks_like_an_image

# A file with one of these is reported if it cannot be read. Any other is taken only if it opens as an image.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
}
IDX_IMAGES = re.compile(r"(?:.*[/_-])?(train|test|t10k)-images[-.]idx3-ubyte(?:\.gz)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Example:
    """One labelled image, not yet decoded."""

    name: str
    label: str
    digest: str
    split: Split | None  # None where the source does not say.
    # Where it lies, in two parts. The first is shared, since there may be millions of examples.
    container: Path | NDArray[np.uint8] | EmbeddedImages
    key: str | int

    @property
    def content(self) -> Path | NDArray[np.uint8] | bytes:
        """The image's file, its pixels, or the bytes of a file that a table embeds."""
        if isinstance(self.container, EmbeddedImages):
            return self.container[str(self.key)]
        if isinstance(self.container, Path):
            return self.container / str(self.key)
        return np.asarray(self.container[int(self.key)])


def find_examples(files: Files, data: Data) -> list[Example]:
    """Return a source's labelled images, report how it was read, and refuse labels that are unusable."""
    idx_images = [match for name in files.digests if (match := IDX_IMAGES.fullmatch(name))]
    if idx_images and not files.table:
        examples = list(_from_idx(files, idx_images, data))
        labelled_by, split_by, unread = "their IDX files", "the files' names", list[str]()
    else:
        examples, labelled_by, split_by, unread = _from_files(files, data)
    if not examples:
        found = f"It holds {some_files(files.digests)}" if files.digests else "It is empty"
        raise InputError(f"{files.origin} has no labelled images. {found}. {HOW_TO_LABEL}")
    labels = {
        split: [each.label for each in examples if (each.split or "train") == split] for split in SPLITS
    }
    classes = sorted({example.label for example in examples})
    kinds = f"{len(classes):,} classes ({list_some(classes):.120})"
    if len(classes) == 1:
        kinds = f"the class {classes[0]}"
    found = f"{len(examples):,} images of {kinds}, labelled by {labelled_by}"
    report_source(files.setting, found, (example.split for example in examples), split_by)
    check_given_splits(files.origin, {example.split for example in examples}, unread, data)
    if files.setting == "data.source" and labels["train"]:
        if data.test_source:
            labels["test"] = []  # It is not used.
        refuse_unlearnable(labels)
    return examples


def read_unchanged(file: Path, digest: str) -> bytes:
    """Return a file's bytes, and stop the run if they no longer have this digest."""
    try:
        content = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise changed_error(file) from None
    if bytes_digest(content) != digest:  # Else what is new would be cached under the old key.
        raise changed_error(file)
    return content


def is_image(path: Path) -> bool:
    """Return whether a file has an image's suffix or an image's first bytes."""
    if _has_image_suffix(path.name):
        return True
    try:
        with path.open("rb") as file:
            return looks_like_an_image(file)
    except OSError:
        return False


def too_large_error(name: str, size: str, limit: int) -> InputError:
    return InputError(
        f"{as_unicode(name)} has {size}, past data.max_pixels={limit}. "
        "Remove it or scale it down; or, with the memory for it, raise that limit."
    )


def _from_idx(files: Files, matches: list[re.Match[str]], data: Data) -> Iterator[Example]:
    # Downloads often hold a file twice: zipped and unzipped, or again in a folder of its name.
    by_split: dict[Split, dict[str, list[Example]]] = defaultdict(dict)
    for match in matches:
        split = SPLIT_NAMES[match[1].lower()]
        by_split[split][match[0]] = list(_read_idx_pair(files, match[0], split, data))
    for copies in by_split.values():
        first, *others = copies.values()
        if any(_contents(other) != _contents(first) for other in others):
            raise InputError(f"{files.origin} holds more than one data set: {some_files(copies)}. Keep one.")
        yield from first


def _contents(examples: list[Example]) -> list[tuple[str, str]]:
    return [(example.digest, example.label) for example in examples]


def _read_idx_pair(files: Files, name: str, split: Split, data: Data) -> Iterator[Example]:
    expected = re.sub(r"(?i)images([-.])idx3", r"labels\1idx1", name).removesuffix(".gz")
    partners = [other for other in files.digests if other.lower().removesuffix(".gz") == expected.lower()]
    if not partners:
        raise InputError(f"{files.origin} has {name} but not its labels, {expected}.")
    images = read_idx(files.root / name, 3, data.limits)
    labels = read_idx(files.root / partners[0], 1, data.limits)
    if (pixels := math.prod(images.shape[1:])) > data.max_pixels:
        raise too_large_error(name, f"{pixels:,} pixels", data.max_pixels)
    if len(images) != len(labels):
        raise InputError(f"{name} has {len(images):,} images but {partners[0]} has {len(labels):,} labels.")
    for row, label in enumerate(labels):
        digest = bytes_digest(images[row].tobytes())
        yield Example(f"{as_unicode(name)}#{row}", sys.intern(str(label)), digest, split, images, row)


def _from_files(files: Files, data: Data) -> tuple[list[Example], str, str, list[str]]:
    """Return the examples, what labelled them, what split them, and the lists that were not read."""
    images = [name for name in files.digests if _has_image_suffix(name) or is_image(files.root / name)]
    tables = Tables(files, images, data)
    found, embedded = label_images(tables, data), tables.embedded
    examples = [
        Example(as_unicode(name), found.labels[name], digests[name], found.splits[name], container, name)
        for digests, container in ((files.digests, files.root), (embedded.digests, embedded))
        for name in sorted(found.labels.keys() & digests.keys())
    ]
    return examples, found.labelled_by, found.split_by, sorted(tables.unread)


def _has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES
