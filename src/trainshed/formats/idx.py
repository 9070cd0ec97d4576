"""The IDX format of MNIST and its kin: arrays of unsigned bytes, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.errors import InputError

UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(path: Path, rank: int) -> NDArray[np.uint8]:
    content = path.read_bytes()
    try:
        # Browsers unzip these on download and keep the name, so the name says nothing.
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path.name} is cut short or damaged ({error}).") from error
    header = 4 + 4 * rank
    if len(content) < header or content[:4] != UNSIGNED_BYTES + bytes([rank]):
        raise InputError(f"{path.name} is not an IDX file of unsigned bytes in {rank} dimension(s).")
    shape = struct.unpack(f">{rank}I", content[4:header])
    if len(content) - header != math.prod(shape):
        raise InputError(
            f"{path.name} declares {math.prod(shape):,} values but holds {len(content) - header:,}."
        )
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)


def write_idx(path: Path, array: NDArray[np.uint8]) -> None:
    header = UNSIGNED_BYTES + struct.pack(f">B{array.ndim}I", array.ndim, *array.shape)
    path.write_bytes(header + array.tobytes())
