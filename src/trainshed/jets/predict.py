"""`trainshed predict` for jets."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.errors import InputError, some_of
from trainshed.formats.npz import Npz
from trainshed.jets.layout import check_particles, role_of
from trainshed.predicting.files import Named, named_files
from trainshed.predicting.inputs import CLASSIFIED, Inputs, Item, Request, unreadable

JETS_AT_ONCE = 1024


def predict(request: Request) -> Inputs:
    files = named_files(request, lambda path: path.suffix.lower() in (".npz", ".npy"), ".npz or .npy files")
    arrays: list[tuple[str, NDArray[Any] | Exception]] = []
    for file in files:
        try:
            arrays += list(_arrays(file, request))
        except (InputError, OSError) as error:
            arrays.append((file.name, error))
    total = sum(1 if isinstance(jets, Exception) else len(jets) for _, jets in arrays)
    return Inputs((item for each in arrays for item in _items(*each)), total, JETS_AT_ONCE, CLASSIFIED)


def _items(name: str, jets: NDArray[Any] | Exception) -> Iterator[Item]:
    if isinstance(jets, Exception):
        yield unreadable({"input": name}, jets)
        return
    for row, jet in enumerate(jets):
        yield Item({"input": f"{name}#{row}"}, functools.partial(dict, particles=jet))


def _arrays(file: Named, request: Request) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(file.path, InputError):
        raise file.path
    if file.path.suffix.lower() == ".npy":
        arrays = {file.name: _read_npy(file.path)}
    else:
        npz = Npz(file.path, file.name, request.scratch)
        keys = [key for key in npz.keys if role_of(key) == "particles" or len(npz.keys) == 1]
        if not keys:
            raise InputError(f"{file.name} should hold X. It holds: {some_of(npz.keys, 10) or 'no arrays'}.")
        arrays = {file.name + f":{key}" * (len(keys) > 1): npz.read(key) for key in keys}
    for name, jets in arrays.items():
        check_particles(jets, name)
        if not len(jets):
            raise InputError(f"{name} holds no jets.")
        if jets.shape[2] != (columns := request.metadata["columns"]):
            raise InputError(
                f"{name} has {jets.shape[2]} features a particle, and the model takes {columns}."
            )
        yield name, jets


def _read_npy(path: Path) -> NDArray[Any]:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is cut short, damaged or not an array of numbers ({error}).") from None
