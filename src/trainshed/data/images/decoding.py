"""Decodes the examples that no earlier run has, on all cores, in order and in bounded memory."""

import itertools
import math
import struct
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from trainshed.cache.digests import digest_of, file_digest
from trainshed.cache.keys import fingerprint
from trainshed.cores import count_cores
from trainshed.data.images.layout import Example, read_unchanged, too_large_error
from trainshed.data.prepared import pixels_file
from trainshed.data.reuse import Place, RowCache
from trainshed.errors import list_some
from trainshed.events import Metrics, Note, Progress, emit, warn
from trainshed.records import SPLITS, Split
from trainshed.serving.image_reader import Reader, TooLarge, UnreadableImage, max_file_bytes
from trainshed.serving.pixels import Extent, PixelRange, as_png, is_high_bit_depth, measure_extent

MIN_CLASS_SIZE = 5  # A smaller class cannot tell its outliers from its usual images.
MIN_PEAKS = (1 / 8, 1 / 64, 1 / 512)  # As fractions of the range. They are few, so the choice rarely changes.
DARK = 1 / 16  # An image that peaks below this fraction of the range looks black.
WHOLE_RANGES = ((0, 1), (0, 2**8), (0, 2**16))  # Every tool converts these to 8 bits as the reader does.

CHUNK_SIZE = 256
EXTENT = struct.Struct("<?3d")  # Whether an image has more than 8 bits, and if so its extent.

Splits = dict[Split, list[Example]]
Row = tuple[str, bytes]  # With its key.


@dataclass(frozen=True)
class Decoded:
    reader: Reader  # With its range.
    readable: Splits
    unreadable: dict[str, str]  # The causes, by name.
    # By the example's digest:
    places: dict[str, Place]
    keys: dict[str, str]  # With `depends_on`, a key stands for its pixels.
    depends_on: dict[str, Any]


def write_pixels(
    splits: Splits, reader: Reader, max_pixels: int, out: Path, earlier: Sequence[Path]
) -> Decoded:
    """Store every example's pixels under `out`, reusing the rows in the folders `earlier`."""
    # This file without its imports, which reach all the code that finds and fetches images.
    code = fingerprint([Reader.__module__]) | {__name__: file_digest(Path(__file__))}
    decoder = _Decoder(reader, max_pixels, out, earlier, code)
    # Most sets have 8 bits throughout, so none is measured until it shows an image with more.
    if not decoder.knows_deep_image(splits["train"]):
        with suppress(_NeedsRange):
            return decoder.write(splits, is_measured=False)
    reader = replace(reader, pixel_range=decoder.find_range(splits["train"]))
    return replace(decoder, reader=reader).write(splits, is_measured=True)


def choose_range(extents: Mapping[tuple[str, str], Extent], has_8_bit: bool) -> PixelRange:
    """Return a round range that covers each class but for its outliers. The keys are label and name."""
    if not extents:
        return PixelRange()
    classes = defaultdict(list)
    for (label, _), extent in extents.items():
        classes[label].append(extent)
    # Each class counts apart, since a rare one may be rare for being bright or dark.
    groups = [list(extents.values()), *(each for each in classes.values() if len(each) >= MIN_CLASS_SIZE)]
    low, high = _round_outwards(
        min(_without_outliers([extent.low for extent in group])[0] for group in groups),
        max(_without_outliers([extent.high for extent in group])[-1] for group in groups),
    )
    width = high - low
    peaks = [
        peak
        for group in groups
        for peak in _without_outliers([extent.peak for extent in group if extent.peak])
    ]
    faintest = min(peaks, default=width)
    min_peak = next((width * fraction for fraction in MIN_PEAKS if 2 * width * fraction <= faintest), 0)
    chosen = PixelRange(low, high, min_peak, has_8_bit or (low, high) in WHOLE_RANGES)
    emit(Note(f"{len(extents):,} training image(s) have more than 8 bits, and are scaled from {chosen}"))
    if dark := [name for (_, name), each in extents.items() if min_peak <= each.peak < DARK * width]:
        warn(
            f"{len(dark):,} training image(s) come out nearly black in the range {chosen}: "
            f"{list_some(sorted(dark))}. If they are on another scale, convert all to one."
        )
    return chosen


def reader_to_json(reader: Reader) -> dict[str, Any]:
    """Return the reader as JSON. The default range is left out, as it is in the models of 0.1.0."""
    settings = asdict(reader)
    if reader.pixel_range == PixelRange():
        del settings["pixel_range"]
    return settings


def give_same_pixels(one: Reader, other: Reader) -> bool:
    """Return whether two readers agree on every image that both take."""
    first, second = (
        replace(each, pixel_range=PixelRange(each.pixel_range.low, each.pixel_range.high))
        for each in (one, other)
    )
    return first == second


def _without_outliers(values: list[float]) -> list[float]:
    """Sort the values, and drop two and 2% more from each end."""
    cut = max(0, min(2 + len(values) // 50, (len(values) - 1) // 4))
    return sorted(values)[cut : len(values) - cut]


def _round_outwards(low: float, high: float) -> tuple[float, float]:
    """Round by powers of two, so that one more image seldom changes the range and every row with it."""
    if low == high:
        low, high = min(low, 0), max(high, 0)
    if 0 <= low <= high / 2:
        return 0, _power_of_two(high or 1)
    step = _power_of_two(high - low) / 4
    return math.floor(low / step) * step, math.ceil(high / step) * step


def _power_of_two(value: float) -> float:
    return 2.0 ** math.ceil(math.log2(value))


class _NeedsRange(Exception):
    """A training image has more than 8 bits."""


@dataclass(frozen=True)
class _Decoder:
    reader: Reader
    max_pixels: int
    out: Path
    earlier: Sequence[Path]
    code: dict[str, str]

    def knows_deep_image(self, train: list[Example]) -> bool:
        """Return whether an earlier run has found more than 8 bits in one of these images."""
        with RowCache(self.code, EXTENT.size).reusing(self.earlier, map(_key, train)) as find:
            return any((row := find(_key(example))) and EXTENT.unpack(row)[0] for example in train)

    def find_range(self, train: list[Example]) -> PixelRange:
        """Measure the training images that no earlier run has, and choose the range from all."""

        def measured(example: Example, image: Image.Image) -> Row:
            deep = is_high_bit_depth(image)
            return _key(example), EXTENT.pack(deep, *(measure_extent(image) if deep else (0, 0, 0)))

        maker, extents, has_8_bit = RowCache(self.code, EXTENT.size), {}, False
        with (
            maker.reusing(self.earlier, map(_key, train)) as find,
            maker.writing(self.out / "train.extents") as write,
        ):
            rows = self._rows(train, lambda example: _find_first(find, [_key(example)]), measured)
            for done, (example, row, _) in enumerate(rows, 1):
                emit(Progress("measuring images", done, len(train)))
                if isinstance(row, UnreadableImage):
                    continue
                write(*row)
                deep, *values = EXTENT.unpack(row[1])
                has_8_bit |= not deep
                if deep:
                    extents[example.label, example.name] = Extent(*values)
        return choose_range(extents, has_8_bit)

    def write(self, splits: Splits, is_measured: bool) -> Decoded:
        """Write each split's pixels. Unless `is_measured`, stop at a deep training image."""
        reader = self.reader
        # The range is in the keys of the rows that depend on it, so 8-bit rows outlast a change of it.
        scaled = f"@{digest_of(asdict(reader.pixel_range))[:16]}"
        suffixes = [""] if reader.pixel_range.takes_8_bit else []
        if is_measured:
            suffixes.append(scaled)
        unmeasured = set() if is_measured else {example.digest for example in splits["train"]}

        def keys(example: Example) -> list[str]:
            return [_key(example) + suffix for suffix in suffixes]

        def decoded(example: Example, image: Image.Image) -> Row:
            if (deep := is_high_bit_depth(image)) and example.digest in unmeasured:
                return "", b""
            return _key(example) + (scaled if deep else ""), reader.fit(image).tobytes()

        depends_on = asdict(replace(reader, pixel_range=PixelRange())) | self.code
        maker = RowCache(depends_on, reader.image_size**2 * reader.channels)
        wanted = {key for examples in splits.values() for example in examples for key in keys(example)}
        linked, total = maker.link(self.earlier, wanted, self.out), sum(map(len, splits.values()))
        result = Decoded(reader, {split: [] for split in SPLITS}, {}, {}, {}, depends_on)
        done = reused = 0
        with maker.reusing(self.earlier, wanted - linked.keys()) as find:

            def look_up(example: Example) -> Row | None:
                in_place = ((key, b"") for key in keys(example) if key in linked)
                return next(in_place, None) or _find_first(find, keys(example))

            for split, examples in splits.items():
                file, numbers = pixels_file(self.out, split), itertools.count()
                with maker.writing(file) as write, closing(self._rows(examples, look_up, decoded)) as rows:
                    for example, row, is_reused in rows:
                        if isinstance(row, UnreadableImage):
                            result.unreadable[example.name] = str(row)
                        elif not (key := row[0]):
                            raise _NeedsRange
                        else:
                            if key not in linked:
                                write(*row)
                            result.readable[split].append(example)
                            result.places[example.digest] = linked.get(key) or (file.name, next(numbers))
                            result.keys[example.digest] = key
                        done, reused = done + 1, reused + is_reused
                        emit(Progress("decoding images", done, total))
        count = done - reused - len(result.unreadable)
        emit(Note(f"decoded {count:,} image(s), and took {reused:,} from earlier runs"))
        emit(Metrics({"decoded_pictures": count}))
        return result

    def _rows(
        self,
        examples: Sequence[Example],
        find: Callable[[Example], Row | None],
        make: Callable[[Example, Image.Image], Row],
    ) -> Generator[tuple[Example, Row | UnreadableImage, bool], None, None]:
        """Yield each example, its row, and whether that was found instead of made."""
        # Threads are enough: Pillow decodes and resizes without the interpreter's lock.
        with ThreadPoolExecutor(count_cores()) as pool:
            for start in range(0, len(examples), CHUNK_SIZE):
                chunk = [(example, find(example)) for example in examples[start : start + CHUNK_SIZE]]
                missing = [example for example, found in chunk if found is None]
                made = pool.map(lambda example: self._make(example, make), missing)
                for example, found in chunk:
                    yield example, found or next(made), bool(found)

    def _make(self, example: Example, make: Callable[[Example, Image.Image], Row]) -> Row | UnreadableImage:
        if isinstance(content := example.content, np.ndarray):
            if self.reader.pixel_range.takes_8_bit:
                return make(example, Image.fromarray(content))
            content = as_png(content)  # To be refused as a file is.
        if isinstance(content, Path):
            if content.is_file() and (size := content.stat().st_size) > max_file_bytes(self.max_pixels):
                raise too_large_error(example.name, f"{size:,} bytes", self.max_pixels)
            content = read_unchanged(content, example.digest)
        try:
            with self.reader.open(content, self.max_pixels) as image:
                return make(example, image)
        except TooLarge as error:  # Not skipped: the result would then depend on the limit.
            raise too_large_error(example.name, str(error), self.max_pixels) from None
        except UnreadableImage as error:
            return error


def _key(example: Example) -> str:
    # The digest of an IDX row is of its bytes alone, which another shape could share.
    rows = example.container
    return example.digest + (f"x{rows.shape[1]}" if isinstance(rows, np.ndarray) else "")


def _find_first(find: Callable[[str], bytes | None], keys: list[str]) -> Row | None:
    return next(((key, row) for key in keys if (row := find(key))), None)
