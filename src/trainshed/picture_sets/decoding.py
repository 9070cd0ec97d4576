"""Decodes the examples that no earlier run has, on all cores, in order and in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

from trainshed.events import Metrics, Note, Progress, emit
from trainshed.picture_sets.arrays import pixels_file
from trainshed.picture_sets.layout import Example, read_unchanged, too_large
from trainshed.picture_sets.limit import most_bytes
from trainshed.picture_sets.reader import Reader, TooLarge, UnreadablePicture
from trainshed.picture_sets.reuse import RowMaker, list_file
from trainshed.records import SPLITS, Split
from trainshed.store.code import fingerprint
from trainshed.store.digests import file_digest
from trainshed.workers.allowance import count_cores

CHUNK = 256

Splits = dict[Split, list[Example]]


def write_pixels(
    splits: Splits, reader: Reader, max_pixels: int, out: Path, earlier: Sequence[Path]
) -> tuple[Splits, dict[str, str]]:
    """Returns the examples that were readable, and why the others were not."""
    # This file without its imports, which reach all the code that finds and fetches pictures.
    code = fingerprint([Reader.__module__]) | {__name__: file_digest(Path(__file__))}
    maker = RowMaker(asdict(reader) | code, reader.image_size**2 * reader.channels)
    keys = (_key(example) for examples in splits.values() for example in examples)
    total = sum(map(len, splits.values()))
    readable: Splits = {split: [] for split in SPLITS}
    unreadable = {}
    done = reused = 0
    with maker.reusing(earlier, keys) as find:
        for split, examples in splits.items():
            with maker.writing(pixels_file(out, split)) as write:
                for example, pixels, is_reused in _rows(examples, reader, max_pixels, find):
                    if isinstance(pixels, UnreadablePicture):
                        unreadable[example.name] = str(pixels)
                    else:
                        write(_key(example), pixels)
                        readable[split].append(example)
                    done, reused = done + 1, reused + is_reused
                    emit(Progress("decoding pictures", done, total))
    decoded = done - reused - len(unreadable)
    emit(Note(f"decoded {decoded:,} picture(s), and took {reused:,} from earlier runs"))
    emit(Metrics({"decoded_pictures": decoded}))
    return readable, unreadable


def keep_rows(decoded: Splits, kept: Splits, reader: Reader, out: Path) -> None:
    """Cut each split's pixels down to `kept`. All that was decoded stays beside them, for later runs."""
    for split in SPLITS:
        if len(kept[split]) == len(decoded[split]):
            continue
        file, wanted = pixels_file(out, split), {example.digest for example in kept[split]}
        whole = file.rename(file.with_stem(f"{split}-decoded"))
        list_file(file).rename(list_file(whole))
        with whole.open("rb") as rows, file.open("wb") as written:
            for example in decoded[split]:
                row = rows.read(reader.image_size**2 * reader.channels)
                if example.digest in wanted:
                    written.write(row)


def _key(example: Example) -> str:
    # The digest of an IDX row is of its bytes alone, which another shape could share.
    return example.digest + (f"x{example.among.shape[1]}" if isinstance(example.among, np.ndarray) else "")


def _rows(
    examples: Sequence[Example], reader: Reader, max_pixels: int, find: Callable[[str], bytes | None]
) -> Iterator[tuple[Example, bytes | UnreadablePicture, bool]]:
    # Threads are enough: Pillow decodes and resizes without the interpreter's lock.
    with ThreadPoolExecutor(count_cores()) as pool:
        for start in range(0, len(examples), CHUNK):
            chunk = [(example, find(_key(example))) for example in examples[start : start + CHUNK]]
            missing = [example for example, found in chunk if found is None]
            decoded = pool.map(lambda example: _decode(example, reader, max_pixels), missing)
            for example, found in chunk:
                yield example, found or next(decoded), bool(found)


def _decode(example: Example, reader: Reader, max_pixels: int) -> bytes | UnreadablePicture:
    if isinstance(content := example.content, np.ndarray):
        return reader.fit(Image.fromarray(content)).tobytes()
    if isinstance(content, Path):
        if content.is_file() and (size := content.stat().st_size) > most_bytes(max_pixels):
            raise too_large(example.name, f"{size:,} bytes", max_pixels)
        content = read_unchanged(content, example.digest)
    try:
        return reader.read(content, max_pixels).tobytes()
    except TooLarge as error:  # Not skipped: the result would then depend on the limit.
        raise too_large(example.name, str(error), max_pixels) from None
    except UnreadablePicture as error:
        return error
