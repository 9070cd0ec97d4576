"""Reads the arrays of .npz and .npy files without holding them in memory, and without ever unpickling."""

import io
import math
import shutil
import tempfile
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from trainshed.errors import InputError
from trainshed.formats.archives import DAMAGE, is_the_disks_fault
from trainshed.formats.limits import Limits

LONGEST_HEADER = 2**16  # Bytes. numpy would first read as many as the file says, and only then object.


class Npz:
    def __init__(self, path: Path, name: str, scratch: Path, limits: Limits) -> None:
        self.path, self.name, self.scratch, self.limits = path, name, scratch, limits
        try:
            with zipfile.ZipFile(path) as zipped:
                self.keys = [item.removesuffix(".npy") for item in zipped.namelist() if item.endswith(".npy")]
        except (*DAMAGE, ValueError):
            raise InputError(
                f"{name} is cut short, damaged or not an .npz file. "
                "numpy.savez(FILE, X=..., y=...) writes one."
            ) from None

    def read(self, key: str) -> NDArray[Any]:
        """Mapped from a copy in the scratch folder, since a compressed array cannot be."""
        name = f"{key} in {self.name}"
        with _reading(name), zipfile.ZipFile(self.path) as zipped, zipped.open(f"{key}.npy") as packed:
            # zipfile unpacks no more than the size that the archive declares.
            _check_header(packed, zipped.getinfo(f"{key}.npy").file_size, name, self.limits)
            packed.seek(0)
            with tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as copy:
                shutil.copyfileobj(packed, copy)
            return np.asarray(npy.open_memmap(copy.name, "r"))


def read_npy(path: Path, name: str, limits: Limits) -> NDArray[Any]:
    with _reading(name), path.open("rb") as file:
        _check_header(file, path.stat().st_size, name, limits)
        return np.asarray(npy.open_memmap(path, "r"))


def _check_header(file: IO[bytes], size: int, name: str, limits: Limits) -> None:
    start = io.BytesIO(file.read(LONGEST_HEADER))
    read_header = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(start)
    if dtype.hasobject:
        raise InputError(
            f"{name} holds Python objects, and reading those could run code. "
            "Save it as a plain array: numbers padded to one length, or text with .astype(str)."
        )
    declared, held = math.prod(shape) * dtype.itemsize, size - start.tell()
    limits.check_array(name, max(declared, held))
    if declared != held:
        raise ValueError(f"{dtype} in the shape {shape} is {declared:,} bytes, and it has {held:,}")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    # numpy parses a header as Python.
    except (
        *DAMAGE,
        ValueError,
        OverflowError,
        TypeError,
        SyntaxError,
        tokenize.TokenError,
        OSError,
    ) as error:
        if is_the_disks_fault(error):
            raise
        raise InputError(f"{name} is cut short, damaged or not one array ({error}).") from None
