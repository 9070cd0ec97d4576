"""Reads and writes the IDX format of MNIST and its kin: arrays of unsigned bytes, gzipped or not."""

import gzip
import math
import struct
import tempfile
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.cache.home import cache_folder
from trainshed.data.formats.limits import Limits, check_room
from trainshed.errors import InputError

UNSIGNED_BYTES = b"\0\0\x08"
CHUNK_BYTES = 2**20


def read_idx(path: Path, rank: int, limits: Limits) -> NDArray[np.uint8]:
    """Map the array of an IDX file, which must have `rank` dimensions, into memory."""
    try:
        with path.open("rb") as file:
            # Browsers unzip these on download and keep the name, so the name says nothing.
            content = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
            shape = _parse_shape(content.read(4 + 4 * rank), path.name, rank)
            limits.check_array(path.name, math.prod(shape))
            limits.check_count(path.name, shape[0], "rows")
            return _map_copy(content, path.name, shape)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path.name} is cut short or damaged ({error}).") from error


def write_idx(path: Path, array: NDArray[np.uint8]) -> None:
    header = UNSIGNED_BYTES + struct.pack(f">B{array.ndim}I", array.ndim, *array.shape)
    path.write_bytes(header + array.tobytes())


def _parse_shape(header: bytes, name: str, rank: int) -> tuple[int, ...]:
    if len(header) < 4 + 4 * rank or header[:4] != UNSIGNED_BYTES + bytes([rank]):
        raise InputError(f"{name} is not an IDX file of unsigned bytes in {rank} dimension(s).")
    shape = struct.unpack(f">{rank}I", header[4:])
    if not all(shape[1:]):
        raise InputError(f"{name} declares rows with no values: its shape is {shape}.")
    return shape


def _map_copy(content: BufferedIOBase, name: str, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Map a temporary copy, since gzip cannot be mapped and a mapped file that shrinks kills its reader."""
    declared, held = math.prod(shape), 0
    cache_folder().mkdir(parents=True, exist_ok=True)
    check_room(name, declared, cache_folder())
    with tempfile.TemporaryFile(dir=cache_folder()) as copy:
        while held <= declared and (chunk := content.read(CHUNK_BYTES)):
            held += copy.write(chunk)
        if held != declared:
            found = "more" if held > declared else f"{held:,}"
            raise InputError(f"{name} declares {declared:,} values but holds {found}.")
        copy.flush()
        # An empty file cannot be mapped.
        return np.asarray(np.memmap(copy, np.uint8, "r", shape=shape)) if held else np.empty(0, np.uint8)
