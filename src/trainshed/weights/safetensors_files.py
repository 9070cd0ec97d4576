"""Reads and writes safetensors: one file, or the folder that Hugging Face's `save_pretrained` writes."""

import functools
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from trainshed.cache.atomic import atomic_write
from trainshed.errors import InputError, list_some
from trainshed.events import Progress, emit
from trainshed.weights.contents import Array, Reader, Weights, damaged, read_as

SUFFIX, METADATA = ".safetensors", "__metadata__"
DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
CODES = {dtype: code for code, dtype in DTYPES.items()}
SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})")


class _Index(BaseModel):
    weight_map: dict[str, str]


def open_safetensors_folder(folder: Path) -> Weights | None:
    """Open a folder's weights, if it has any. As in transformers, a whole model goes before shards."""
    if (whole := folder / f"model{SUFFIX}").exists():
        return open_safetensors(folder, [whole])
    if index := min(folder.glob(f"[!.]*{SUFFIX}.index.json"), default=None):
        listed = read_as(_Index, index).weight_map
        weights = open_safetensors(folder, [folder / name for name in sorted(set(listed.values()))])
        if missing := sorted(listed.keys() - weights.arrays.keys()):
            raise damaged(folder, f"{index.name} lists {list_some(missing)}, which no file holds")
        return weights
    files = sorted(folder.glob(f"[!.]*{SUFFIX}"))
    if files and (shard := SHARD.fullmatch(files[0].stem)):
        shards = [f"{shard[1]}-{n:05}-of-{shard[2]}{SUFFIX}" for n in range(1, int(shard[2]) + 1)]
        return open_safetensors(folder, [folder / name for name in shards])
    if len(files) > 1:
        raise InputError(f"{folder} holds several files of weights. Give one: {list_some(map(str, files))}.")
    return open_safetensors(folder, files) if files else None


def open_safetensors(path: Path, files: list[Path]) -> Weights:
    """Open `files` as one set of weights, which messages call `path`."""
    arrays: dict[str, Array] = {}
    readers: dict[str, Reader] = {}
    metadata: dict[str, str] = {}
    for file in files:
        if not file.is_file():
            raise damaged(path, f"{file.name} is missing")
        header, start = _read_header(file)
        metadata |= header.pop(METADATA, None) or {}
        for name, entry in header.items():
            if name in arrays:
                raise damaged(path, f"{name} is in two of its files")
            if entry["dtype"] not in DTYPES:
                raise InputError(f"{file} has {name} as {entry['dtype']}, a type that trainshed cannot read.")
            arrays[name] = Array(tuple(name.split(".")), tuple(entry["shape"]), DTYPES[entry["dtype"]])
            readers[name] = functools.partial(_read, file, start + entry["data_offsets"][0], arrays[name])
    return Weights(path, "safetensors", arrays, readers, files=files, metadata=metadata)


def export(weights: Weights, output: Path) -> None:
    """Write the weights to one safetensors file, an array at a time.

    The library's writer needs all of them in memory, and a checkpoint may not fit.
    """
    if not weights.has_data:
        raise weights.no_data_error()
    target = _export_target(weights, output)
    # The widest type first, so that every array is aligned for readers that map the file.
    names = sorted(weights.arrays, key=lambda name: -np.dtype(weights.arrays[name].dtype).itemsize)
    header = _encode_header(weights, names)
    with atomic_write(target) as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for done, name in enumerate(names, 1):
            file.write(weights.read(name).ravel().view(np.uint8).data)
            emit(Progress("exporting", done, len(names)))


def _read_header(file: Path) -> tuple[dict[str, Any], int]:
    """Return the header and the data's offset. The library only checks: it gives NumPy no 8-bit floats."""
    with file.open("rb") as opened:
        try:
            safe_open(file, "numpy")
        except SafetensorError as error:
            raise damaged(file, str(error)) from None
        return json.loads(opened.read(int.from_bytes(opened.read(8), "little"))), opened.tell()


def _read(file: Path, offset: int, array: Array) -> NDArray[Any]:
    return np.fromfile(file, np.dtype(array.dtype), array.size, offset=offset).reshape(array.shape or ())


def _export_target(weights: Weights, output: Path) -> Path:
    target = Path(os.path.realpath(output))  # It is a link still if the links go round in a circle.
    if output.suffix != SUFFIX:
        raise InputError(f"--export {output} must end in {SUFFIX}.")
    if target.is_symlink() or (target.exists() and not target.is_file()):
        raise InputError(f"--export {output} is not a plain file or a link to one. Name another.")
    is_input = target.exists() and any(map(target.samefile, weights.files))
    if is_input or target.is_relative_to(weights.path.resolve()):
        raise InputError(f"--export {output} is the input, or lies in it. Name a file elsewhere.")
    return target


def _encode_header(weights: Weights, names: list[str]) -> bytes:
    if not names:
        raise InputError(f"{weights.path} holds no arrays to export.")
    arrays = weights.arrays
    if odd := [name for name in names if arrays[name].dtype not in CODES or name == METADATA]:
        described = list_some(f"{name} ({arrays[name].dtype})" for name in odd)
        raise InputError(f"A safetensors file cannot hold {described}, so nothing was exported.")
    header: dict[str, Any] = {METADATA: weights.metadata} if weights.metadata else {}
    end = 0
    for name in names:
        array, start = arrays[name], end
        end += array.bytes
        header[name] = {"dtype": CODES[str(array.dtype)], "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    return text + b" " * (-len(text) % 8)
