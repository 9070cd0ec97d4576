"""Writes weights as one safetensors file."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from trainshed.errors import InputError, some_of
from trainshed.events import Progress, emit
from trainshed.store.atomic import replacing
from trainshed.weights.contents import Weights
from trainshed.weights.safetensors_files import DTYPES, METADATA, SUFFIX

CODES = {dtype: code for code, dtype in DTYPES.items()}


def export(weights: Weights, output: Path) -> None:
    """An array at a time. The library's writer needs all of them in memory, and a checkpoint may not fit."""
    if not weights.has_data:
        raise weights.no_data()
    target = _target(weights, output)
    # The widest type first, so that every array is aligned for readers that map the file.
    names = sorted(weights.arrays, key=lambda name: -np.dtype(weights.arrays[name].dtype).itemsize)
    header = _header(weights, names)
    with replacing(target) as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for done, name in enumerate(names, 1):
            file.write(weights.read(name).ravel().view(np.uint8).data)
            emit(Progress("exporting", done, len(names)))


def _target(weights: Weights, output: Path) -> Path:
    target = Path(os.path.realpath(output))  # It is a link still if the links go round in a circle.
    if output.suffix != SUFFIX:
        raise InputError(f"--export {output} must end in {SUFFIX}.")
    if target.is_symlink() or (target.exists() and not target.is_file()):
        raise InputError(f"--export {output} is not a plain file or a link to one. Name another.")
    is_input = target.exists() and any(map(target.samefile, weights.files))
    if is_input or target.is_relative_to(weights.path.resolve()):
        raise InputError(f"--export {output} is the input, or lies in it. Name a file elsewhere.")
    return target


def _header(weights: Weights, names: list[str]) -> bytes:
    if not names:
        raise InputError(f"{weights.path} holds no arrays to export.")
    arrays = weights.arrays
    if odd := [name for name in names if arrays[name].dtype not in CODES or name == METADATA]:
        described = some_of(f"{name} ({arrays[name].dtype})" for name in odd)
        raise InputError(f"A safetensors file cannot hold {described}, so nothing was exported.")
    header: dict[str, Any] = {METADATA: weights.metadata} if weights.metadata else {}
    end = 0
    for name in names:
        array, start = arrays[name], end
        end += array.bytes
        header[name] = {"dtype": CODES[str(array.dtype)], "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    return text + b" " * (-len(text) % 8)
