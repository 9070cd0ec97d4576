"""Reads the arrays of an .npz file without holding them in memory, and without ever unpickling."""

import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.errors import InputError
from trainshed.formats.archives import DAMAGE


class Npz:
    def __init__(self, path: Path, name: str, scratch: Path) -> None:
        self.path, self.name, self.scratch = path, name, scratch
        try:
            with zipfile.ZipFile(path) as zipped:
                self.keys = [item.removesuffix(".npy") for item in zipped.namelist() if item.endswith(".npy")]
        except DAMAGE:
            raise InputError(
                f"{name} is cut short, damaged or not an .npz file. "
                "numpy.savez(FILE, X=..., y=...) writes one."
            ) from None

    def read(self, key: str) -> NDArray[Any]:
        """Mapped from a copy in the scratch folder, since a compressed array cannot be."""
        try:
            with (
                zipfile.ZipFile(self.path) as zipped,
                zipped.open(f"{key}.npy") as packed,
                tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as copy,
            ):
                shutil.copyfileobj(packed, copy)
            return np.asarray(np.load(copy.name, mmap_mode="r", allow_pickle=False))
        except (*DAMAGE, ValueError) as error:
            if "object" in str(error).lower():
                raise InputError(
                    f"{key} in {self.name} holds Python objects, and reading those could run code. "
                    "Save it as a plain array: numbers padded to one length, or text with .astype(str)."
                ) from None
            raise InputError(f"{key} in {self.name} is cut short or damaged ({error}).") from None
