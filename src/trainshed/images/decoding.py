"""Decodes examples on all cores, in order and in bounded memory."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from trainshed.errors import RunError
from trainshed.images.layout import Example
from trainshed.images.standalone.reader import Reader, UnreadablePicture
from trainshed.store.digests import bytes_digest

CHUNK = 256


def decode_all(examples: Sequence[Example], reader: Reader) -> Iterator[bytes | UnreadablePicture]:
    # Threads are enough: Pillow decodes and resizes without the interpreter's lock.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(examples), CHUNK):
            yield from pool.map(lambda example: _decode(example, reader), examples[start : start + CHUNK])


def _decode(example: Example, reader: Reader) -> bytes | UnreadablePicture:
    if not isinstance(example.content, Path):
        return reader.fit(Image.fromarray(example.content)).tobytes()
    content = example.content.read_bytes() if example.content.exists() else b""
    if bytes_digest(content) != example.digest:  # Else new pixels would be cached under the old key.
        raise RunError(f"{example.content} changed while the run was reading the data. Run again.")
    try:
        return reader.read(content).tobytes()
    except UnreadablePicture as error:
        return error
