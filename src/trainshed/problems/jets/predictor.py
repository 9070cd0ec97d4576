"""Packages a jet tagger for the registry, and reads its inputs for `trainshed predict`."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from trainshed.cache.atomic import read_json
from trainshed.data.formats.arrays import Array, holds_arrays, list_arrays
from trainshed.data.formats.limits import Limits
from trainshed.errors import InputError
from trainshed.events import Note, emit
from trainshed.problems.inputs import InputFile, list_input_files, predict_limits
from trainshed.problems.interface import (
    CLASSIFIER_FIELDS,
    CLASSIFIER_OUTPUTS,
    Inputs,
    Item,
    Request,
    Signature,
    unreadable_item,
)
from trainshed.problems.jets.data import check_radians, warn_about_padding
from trainshed.problems.jets.layout import (
    ROLE_BY_NAME,
    NamedArray,
    check_particles,
    could_be_particles,
    describe_arrays,
)
from trainshed.serving.particles import Reader, jets_per_chunk

if TYPE_CHECKING:  # Hooks are found by reading this file, and `load` is imported only on workers.
    from trainshed.serving.jets import load as load

# Made up, so that none of the user's jets travels with the model: a pion and a photon.
EXAMPLE = [[300.0, 0.1, 1.0, 211.0], [200.0, 0.2, 1.1, 22.0]]
MAX_BATCH_SIZE = 1024


def signature(model_dir: Path) -> Signature:
    description = read_json(model_dir / "model.json")
    reader = description["reader"]
    particles = [np.resize(particle, reader["columns"]) for particle in EXAMPLE]
    return Signature(
        # A schema would hold callers to one float type and one padded length, or check each number in Python.
        inputs=None,
        outputs=CLASSIFIER_OUTPUTS,
        example=np.array([[*particles, [reader["pad_value"]] * reader["columns"]]]),
        metadata={"classes": description["classes"], **reader},
    )


def read_inputs(request: Request) -> Inputs:
    """Return an item for each jet in the given files."""
    files = list_input_files(request, holds_arrays, ".npz, .npy or HDF5 files")
    model, limits = request.metadata, predict_limits()
    reader = Reader(model["features"], model["pad_value"], model["columns"])
    arrays: list[tuple[str, NDArray[Any] | Exception]] = []
    in_a_folder = len(files) > 1 and request.path is not None and request.path.is_dir()
    for file in files:
        try:
            found = _particles_in(file, reader, in_a_folder)
            names = {array: f"{file.name}:{array.key}" if len(found) > 1 else file.name for array in found}
            arrays += [
                (name, _read(each, name, request.scratch, reader, limits)) for each, name in names.items()
            ]
        except (InputError, OSError) as error:
            arrays.append((file.name, error))
    if not arrays:
        raise InputError(f"{request.path} holds labels or weights, and no jets.")
    total = sum(1 if isinstance(jets, Exception) else len(jets) for _, jets in arrays)
    max_length = max((jets.shape[1] for _, jets in arrays if not isinstance(jets, Exception)), default=0)
    items = (item for name, jets in arrays for item in _items(name, jets))
    return Inputs(items, total, jets_per_chunk(max_length, reader.columns, MAX_BATCH_SIZE), CLASSIFIER_FIELDS)


def _items(name: str, jets: NDArray[Any] | Exception) -> Iterator[Item]:
    if isinstance(jets, Exception):
        yield unreadable_item({"input": name}, jets)
        return
    for row, particles in enumerate(jets):
        yield Item({"input": f"{name}#{row}"}, functools.partial(dict, particles=particles))


def _particles_in(file: InputFile, reader: Reader, in_a_folder: bool) -> list[Array]:
    """Return the arrays called X, or else those of the one name that the model can take."""
    if isinstance(file.path, InputError):
        raise file.path
    arrays = list_arrays(file.path, file.name)
    named = [NamedArray(array, array.key or file.path.stem) for array in arrays]
    if len(named) == 1:
        [only] = named
        is_labels = len(only.array.shape) == 1 or ROLE_BY_NAME.get(only.stem) in ("label", "weight")
        is_valid_npy = not (only.file or only.array.fault)
        if in_a_folder and is_labels and is_valid_npy and not could_be_particles(only.array):
            emit(Note(f"{file.name} holds labels or weights, and is left out"))
            return []
        return arrays
    fitting = [each for each in named if could_be_particles(each.array)]
    fitting = [each for each in fitting if each.array.shape[2] == reader.columns] or fitting
    chosen = [each for each in named if ROLE_BY_NAME.get(each.stem) == "particles"] or fitting
    if len({each.stem for each in chosen}) == 1:
        return [each.array for each in chosen]
    if not chosen:
        for array in arrays:  # An unreadable array is the likelier cause.
            array.check()
    raise InputError(
        f"{'Several arrays' if chosen else 'No array'} of {file.name} could be the particles. The arrays "
        f"are: {describe_arrays(named)}. Call that of the jets X, or save it in a file of its own."
    )


def _read(array: Array, name: str, scratch: Path, reader: Reader, limits: Limits) -> NDArray[Any]:
    check_particles(array)
    jets = array.read(scratch, limits)
    if not len(jets):
        raise InputError(f"{name} holds no jets.")
    if jets.shape[2] != reader.columns:
        raise InputError(
            f"{name} has {jets.shape[2]} features a particle, and the model takes {reader.columns}."
        )
    check_radians(jets, name, reader)
    warn_about_padding(jets, name, reader)
    return jets
