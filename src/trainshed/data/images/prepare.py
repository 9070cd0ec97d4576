"""The `prepare` step for images: decodes a source once, into arrays that training maps into memory."""

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trainshed.cache.atomic import write_json
from trainshed.cache.digests import digest_of, file_digest
from trainshed.data.classes import check_classes, list_classes
from trainshed.data.images import duplicates
from trainshed.data.images.decoding import Decoded, Splits, reader_to_json, write_pixels
from trainshed.data.images.layout import Example, find_examples
from trainshed.data.images.settings import Data
from trainshed.data.prepared import READER_FILE, StoredImages, index_file
from trainshed.data.reuse import RowCache
from trainshed.data.settings import Role
from trainshed.data.sources.fetch import Files
from trainshed.data.splits import check_splits, drop_copies, split_examples
from trainshed.errors import InputError, list_some
from trainshed.events import Metrics, Note, emit, warn
from trainshed.records import REPORT, SPLITS, Dataset, Split
from trainshed.serving.image_reader import Reader

DIGEST_BYTES = 16
CHUNK_SIZE = 64


def prepare(files: dict[Role, Files], data: Data, out: Path, earlier: Sequence[Path] = ()) -> Dataset:
    """Find, split and decode the images, drop held-out copies, and write the result under `out`."""
    source = sorted(find_examples(files["source"], data), key=lambda example: example.label)
    test_source = find_examples(files["test_source"], data) if "test_source" in files else []
    reader = Reader(data.image_size, data.channels, data.resize)
    splits = split_examples(source, test_source, data)
    stored = write_pixels(splits, reader, data.max_pixels, out, earlier)
    reader, splits, unreadable = stored.reader, stored.readable, stored.unreadable
    _report_unreadable(unreadable, sum(map(len, splits.values())), data, out)
    classes = list_classes(
        example.label for example in source + test_source if example.name not in unreadable
    )
    if lost := sorted({example.label for example in source + test_source}.difference(classes)):
        warn(f"Classes with no readable image, which are left out: {list_some(lost, 10)}.")
    titles = [data.class_titles.get(name, name) for name in classes]
    emit(Note(f"{len(classes):,} classes: {list_some(titles, 10)}"))
    decoded = splits
    summaries = _summarise(stored, out, earlier)
    near_copies = _near_copies(stored, summaries, out)
    splits = drop_copies(decoded, data, out, classes, lambda example: example.label, near_copies=near_copies)
    check_splits(splits, data)
    _check_labels(decoded, splits, classes)

    write_json(out / READER_FILE, reader_to_json(reader))
    class_ids = {name: index for index, name in enumerate(classes)}
    content = {}
    for split, examples in splits.items():
        labels = [class_ids[example.label] for example in examples]
        digests = [example.digest for example in examples]
        names = [example.name for example in examples]
        index = {
            "labels": labels,
            "digests": digests,
            "pixel_digests": [summaries[digest][:DIGEST_BYTES].hex() for digest in digests],
        }
        content[split] = digest_of(index)
        places = [stored.places[digest] for digest in digests]
        write_json(index_file(out, split), index | {"names": names, "places": places})
    fit_digest = digest_of([content["train"], content["val"], classes, reader_to_json(reader)])

    emit(Metrics({f"{split}_examples": len(splits[split]) for split in SPLITS}))
    return Dataset(
        problem=data.problem,
        digest=digest_of([fit_digest, content["test"], [example.name for example in splits["test"]]]),
        fit_digest=fit_digest,
        sizes={split: len(splits[split]) for split in SPLITS},
        classes=classes,
        class_titles=titles,
        example_shape=[data.image_size, data.image_size, data.channels],
    )


def _summarise(stored: Decoded, out: Path, earlier: Sequence[Path]) -> dict[str, bytes]:
    """Return a digest of each example's pixels, followed by its thumbnail. Only new pixels are read."""
    code = [file_digest(Path(file)) for file in (__file__, duplicates.__file__)]
    cache = RowCache(stored.depends_on | {"summaries": code}, DIGEST_BYTES + _thumbnail_size(stored))
    with cache.reusing(earlier, stored.keys.values()) as find:
        summaries = {digest: find(key) or b"" for digest, key in stored.keys.items()}
    new = [digest for digest, summary in summaries.items() if not summary]
    images = _images(stored, new, out)
    for start in range(0, len(new), CHUNK_SIZE):
        chunk = images[start : start + CHUNK_SIZE]
        for row, thumbnail in enumerate(duplicates.make_thumbnails(chunk).astype(np.uint8)):
            summaries[new[start + row]] = hashlib.sha256(chunk[row]).digest()[:DIGEST_BYTES] + bytes(
                thumbnail
            )
    with cache.writing(out / "all.summaries") as write:
        for digest, summary in summaries.items():
            write(stored.keys[digest], summary)
    return summaries


def _near_copies(stored: Decoded, summaries: dict[str, bytes], out: Path) -> dict[str, str]:
    digests = {split: [example.digest for example in stored.readable[split]] for split in SPLITS}

    def thumbnails(split: Split) -> duplicates.Floats:
        joined = b"".join(summaries[digest][DIGEST_BYTES:] for digest in digests[split])
        return np.frombuffer(joined, np.uint8).reshape(-1, _thumbnail_size(stored)).astype(np.float32)

    return duplicates.find_near_copies(
        {split: _images(stored, digests[split], out) for split in SPLITS},
        {split: thumbnails(split) for split in SPLITS},
        digests,
    )


def _images(stored: Decoded, digests: list[str], out: Path) -> StoredImages:
    shape = stored.reader.image_size, stored.reader.image_size, stored.reader.channels
    return StoredImages(out, [stored.places[digest] for digest in digests], shape)


def _thumbnail_size(stored: Decoded) -> int:
    return min(duplicates.THUMBNAIL_SIZE, stored.reader.image_size) ** 2


def _report_unreadable(unreadable: dict[str, str], readable: int, data: Data, out: Path) -> None:
    """Refuse images that cannot be read, or skip them with a warning if they are few."""
    if not unreadable:
        return
    total = readable + len(unreadable)
    causes = list_some(f"{name} ({cause})" for name, cause in sorted(unreadable.items()))
    if len(unreadable) > data.max_unreadable_share * total:
        raise InputError(
            f"{len(unreadable):,} of {total:,} images cannot be read: {causes}. Mend or remove them, "
            f"or raise data.max_unreadable_share from {data.max_unreadable_share:g} to skip them."
        )
    (out / REPORT / "unreadable.json").write_text(json.dumps(unreadable, indent=1, sort_keys=True))
    warn(f"{len(unreadable):,} of {total:,} images cannot be read and are skipped: {causes}.")


def _check_labels(decoded: Splits, splits: Splits, classes: list[str]) -> None:
    """Warn of classes that look alike, and of images that have more than one."""
    check_classes(classes, {split: {each.label for each in examples} for split, examples in splits.items()})
    numbers = Counter(name.lstrip("0") for name in classes if name.isdecimal())
    if alike := [name for name in classes if name.isdecimal() and numbers[name.lstrip("0")] > 1]:
        warn(f"These are separate classes that differ only in leading zeros: {list_some(alike, 10)}.")
    first: dict[str, Example] = {}
    conflicts: dict[str, dict[str, str]] = {}
    for example in itertools.chain(*decoded.values()):
        if (other := first.setdefault(example.digest, example)).label != example.label:
            conflicts.setdefault(example.digest, {other.label: other.name})[example.label] = example.name
    if conflicts:
        which = list_some(" = ".join(names.values()) for names in conflicts.values())
        warn(f"{len(conflicts):,} image(s) are filed under more than one class: {which}.")
