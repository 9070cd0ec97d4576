"""`trainshed predict` for jets."""

import functools
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from trainshed.errors import InputError, some_of
from trainshed.formats.limits import Limits
from trainshed.formats.npz import Npz, read_npy
from trainshed.jets.checks import doubt_padding
from trainshed.jets.layout import check_particles, role_of
from trainshed.jets.standalone.particles import Reader, jets_at_once
from trainshed.predicting.files import Named, named_files
from trainshed.predicting.inputs import CLASSIFIED, Inputs, Item, Request, unreadable
from trainshed.predicting.limits import limits_in_force

JETS_AT_ONCE = 1024


def predict(request: Request) -> Inputs:
    files = named_files(request, lambda path: path.suffix.lower() in (".npz", ".npy"), ".npz or .npy files")
    model, limits = request.metadata, limits_in_force()
    reader = Reader(model["features"], model["pad_value"], model["columns"])
    arrays: list[tuple[str, NDArray[Any] | Exception]] = []
    for file in files:
        try:
            arrays += list(_arrays(file, request, reader, limits))
        except (InputError, OSError) as error:
            arrays.append((file.name, error))
    total = sum(1 if isinstance(jets, Exception) else len(jets) for _, jets in arrays)
    longest = max((jets.shape[1] for _, jets in arrays if not isinstance(jets, Exception)), default=0)
    items = (item for name, jets in arrays for item in _items(name, jets))
    return Inputs(items, total, jets_at_once(longest, reader.columns, JETS_AT_ONCE), CLASSIFIED)


def _items(name: str, jets: NDArray[Any] | Exception) -> Iterator[Item]:
    if isinstance(jets, Exception):
        yield unreadable({"input": name}, jets)
        return
    for row, particles in enumerate(jets):
        yield Item({"input": f"{name}#{row}"}, functools.partial(dict, particles=particles))


def _arrays(
    file: Named, request: Request, reader: Reader, limits: Limits
) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(file.path, InputError):
        raise file.path
    if file.path.suffix.lower() == ".npy":
        arrays = {file.name: read_npy(file.path, file.name, limits)}
    else:
        npz = Npz(file.path, file.name, request.scratch, limits)
        keys = [key for key in npz.keys if role_of(key) == "particles" or len(npz.keys) == 1]
        if not keys:
            raise InputError(f"{file.name} should hold X. It holds: {some_of(npz.keys, 10) or 'no arrays'}.")
        arrays = {file.name + f":{key}" * (len(keys) > 1): npz.read(key) for key in keys}
    for name, jets in arrays.items():
        check_particles(jets, name)
        if not len(jets):
            raise InputError(f"{name} holds no jets.")
        if jets.shape[2] != reader.columns:
            raise InputError(
                f"{name} has {jets.shape[2]} features a particle, and the model takes {reader.columns}."
            )
        doubt_padding(jets, name, reader)
        yield name, jets
