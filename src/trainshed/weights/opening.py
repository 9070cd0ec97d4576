"""Tells what a path holds, and opens it."""

from pathlib import Path

from trainshed.errors import InputError
from trainshed.weights.contents import Weights
from trainshed.weights.orbax_item import METADATA, open_sharding
from trainshed.weights.orbax_steps import STEP_METADATA, open_orbax
from trainshed.weights.safetensors_files import SUFFIX, open_safetensors, open_safetensors_folder
from trainshed.weights.sharding import SHARDING

TAKEN = f"Give an Orbax checkpoint's folder, its {SHARDING} file, or a {SUFFIX} file or its folder."


def open_weights(path: Path) -> Weights:
    """Whatever shows without reading the values is checked here, and the rest by `Weights.read`."""
    try:
        weights = _open_folder(path) if path.is_dir() else _open_file(path)
    except PermissionError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None
    if weights is None:
        raise InputError(f"{path} holds no weights that trainshed reads. {TAKEN}")
    return weights


def _open_folder(folder: Path) -> Weights | None:
    weights = open_orbax(folder) or open_safetensors_folder(folder)
    if weights is None and (folder / SHARDING).is_file():
        return open_sharding(folder / SHARDING)
    return weights


def _open_file(file: Path) -> Weights | None:
    if not file.is_file():
        raise InputError(f"{file} is neither a file nor a folder. {TAKEN}")
    if file.name in (METADATA, STEP_METADATA):
        raise InputError(f"{file} is one part of a checkpoint. Give its folder: {file.parent}")
    with file.open("rb") as opened:
        # A copy may have any name, and the files in Hugging Face's cache are named by their digests.
        start = opened.read(4096)
    if file.suffix.lower() == SUFFIX or start[5:9] == b"\0\0\0{":
        return open_safetensors(file, [file])
    if SHARDING in file.name or b"sharding_type" in start:
        return open_sharding(file)
    return None
