"""Tells what a path holds, and opens it."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from trainshed.errors import InputError, list_some, suggest
from trainshed.weights.contents import Weights
from trainshed.weights.orbax import METADATA, SHARDING, STEP_METADATA, open_orbax, open_sharding
from trainshed.weights.safetensors_files import SUFFIX, open_safetensors, open_safetensors_folder

TAKEN = f"Give an Orbax checkpoint's folder, its {SHARDING} file, or a {SUFFIX} file or its folder."

NNX_SUFFIX = ".value"
MOMENTS = re.compile(r"(^|\.)(mu|nu|trace)(\.|$)")  # Optax keeps them under the weights' own names.
MOST_LISTED = 100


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


class Subtree:
    def __init__(self, path: str | Path, prefix: str | None, wanted: Collection[str]) -> None:
        # Slow to import, and few runs need it.

        self._path = path
        self._weights = open_weights(Path(os.path.expanduser(path)))  # noqa: PTH111 - pathlib's can raise
        if not self._weights.has_data:
            raise InputError(f"{self} holds names and no weights. Give the whole checkpoint's folder.")
        stored = {name.removesuffix(NNX_SUFFIX): name for name in self._weights.arrays}
        holders = _holders(stored, wanted)
        if not holders:
            raise InputError(
                f"{self} is another model: it has none of the {len(wanted)} names, such as "
                f"{next(iter(wanted))}. It has {list_some(stored, 10) or 'no arrays'}."
            )
        self._prefix = self._choose(holders, prefix)
        start = f"{self._prefix}." if self._prefix else ""
        self._stored = {
            name.removeprefix(start): full for name, full in stored.items() if name.startswith(start)
        }
        self._beside = len(stored) - len(self._stored)
        self._surplus = [name for name in self._stored if name not in wanted]
        if missing := [name for name in wanted if name not in self._stored]:
            surplus = f" It has these in surplus: {list_some(self._surplus, MOST_LISTED)}." * bool(
                self._surplus
            )
            raise InputError(
                f"{self} lacks {len(missing)} of the model's {len(wanted)} parameters: "
                f"{list_some(missing, MOST_LISTED)}.{surplus}"
            )

    def __str__(self) -> str:
        return f"model.pretrained={self._path}"

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._weights.arrays[self._stored[name]].shape or ())

    def read(self, name: str) -> NDArray[Any]:
        return self._weights.read(self._stored[name])

    def doubts(self) -> list[str]:
        doubts = []
        if self._surplus:
            doubts.append(
                f"{self} has {len(self._surplus)} surplus name(s), which are not read: "
                f"{list_some(self._surplus, MOST_LISTED)}."
            )
        if self._beside:
            doubts.append(
                f"{self} is read from its subtree {self._prefix}, and its {self._beside} other "
                "array(s) are not. `trainshed inspect` lists them, and model.subtree chooses another."
            )
        return doubts

    def _choose(self, holders: dict[str, int], given: str | None) -> str:
        if given is not None:
            if given not in holders:
                raise InputError(
                    f"model.subtree={given} holds none of the model's parameters. {suggest(given, holders)}"
                )
            return given

        weights = [prefix for prefix in holders if not MOMENTS.search(prefix)]
        if not weights:
            raise InputError(f"{self} holds an optimizer's moments ({list_some(holders)}), and no weights.")

        def merit(prefix: str) -> tuple[int, int]:
            return holders[prefix], -len(prefix.split(".")) if prefix else 0

        best = [prefix for prefix in weights if merit(prefix) == max(map(merit, weights))]
        if len(best) > 1:
            raise InputError(
                f"{self} holds the model's parameters {len(best)} times. Choose one: "
                f"{list_some((f'model.subtree={prefix}' for prefix in best), 6)}."
            )
        return best[0]


def _holders(stored: Collection[str], wanted: Collection[str]) -> dict[str, int]:
    """How many of the wanted names stand under each prefix."""
    counts: dict[str, int] = defaultdict(int)
    for parts in (name.split(".") for name in stored):
        for depth in range(len(parts)):
            if ".".join(parts[depth:]) in wanted:
                counts[".".join(parts[:depth])] += 1
    return dict(counts)
