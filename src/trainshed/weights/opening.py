"""Opens weights in whichever format a path holds, and finds a model's parameters among them."""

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

WHAT_TO_GIVE = f"Give an Orbax checkpoint's folder, its {SHARDING} file, or a {SUFFIX} file or its folder."
NNX_SUFFIX = ".value"
MOMENTS = re.compile(r"(^|\.)(mu|nu|trace)(\.|$)")  # Optax keeps them under the weights' own names.
MAX_LISTED = 100


def open_weights(path: Path) -> Weights:
    """Open a file or folder of weights, and check all but the values, which `Weights.read` checks."""
    try:
        weights = _open_folder(path) if path.is_dir() else _open_file(path)
    except PermissionError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None
    if weights is None:
        raise InputError(f"{path} holds no weights that trainshed reads. {WHAT_TO_GIVE}")
    return weights


class Subtree:
    """The part of a checkpoint that holds a model's parameters, by the model's own names.

    It is the one under `prefix`, or else the one that has the most of the names in `wanted`.
    """

    def __init__(self, path: str | Path, prefix: str | None, wanted: Collection[str]) -> None:

        self._path = path
        self._weights = open_weights(Path(os.path.expanduser(path)))  # noqa: PTH111 - pathlib's can raise
        if not self._weights.has_data:
            raise InputError(f"{self} holds names and no weights. Give the whole checkpoint's folder.")
        stored = {name.removesuffix(NNX_SUFFIX): name for name in self._weights.arrays}
        counts = _count_by_prefix(stored, wanted)
        if not counts:
            raise InputError(
                f"{self} is another model: it has none of the {len(wanted)} names, such as "
                f"{next(iter(wanted))}. It has {list_some(stored, 10) or 'no arrays'}."
            )
        self._prefix = self._choose_prefix(counts, prefix)
        start = f"{self._prefix}." if self._prefix else ""
        self._stored = {
            name.removeprefix(start): full for name, full in stored.items() if name.startswith(start)
        }
        self._outside = len(stored) - len(self._stored)
        self._surplus = [name for name in self._stored if name not in wanted]
        if missing := [name for name in wanted if name not in self._stored]:
            listed = list_some(self._surplus, MAX_LISTED)
            surplus = f" It has these in surplus: {listed}." if self._surplus else ""
            raise InputError(
                f"{self} lacks {len(missing)} of the model's {len(wanted)} parameters: "
                f"{list_some(missing, MAX_LISTED)}.{surplus}"
            )

    def __str__(self) -> str:
        return f"model.pretrained={self._path}"

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._weights.arrays[self._stored[name]].shape or ())

    def read(self, name: str) -> NDArray[Any]:
        return self._weights.read(self._stored[name])

    def warnings(self) -> list[str]:
        """Return warnings about the arrays that are not read."""
        warnings = []
        if self._surplus:
            warnings.append(
                f"{self} has {len(self._surplus)} surplus name(s), which are not read: "
                f"{list_some(self._surplus, MAX_LISTED)}."
            )
        if self._outside:
            warnings.append(
                f"{self} is read from its subtree {self._prefix}, and its {self._outside} other "
                "array(s) are not. `trainshed inspect` lists them, and model.subtree chooses another."
            )
        return warnings

    def _choose_prefix(self, counts: dict[str, int], given: str | None) -> str:
        if given is not None:
            if given not in counts:
                raise InputError(
                    f"model.subtree={given} holds none of the model's parameters. {suggest(given, counts)}"
                )
            return given

        weights = [prefix for prefix in counts if not MOMENTS.search(prefix)]
        if not weights:
            raise InputError(f"{self} holds an optimizer's moments ({list_some(counts)}), and no weights.")

        def rank(prefix: str) -> tuple[int, int]:
            return counts[prefix], -len(prefix.split(".")) if prefix else 0

        best = [prefix for prefix in weights if rank(prefix) == max(map(rank, weights))]
        if len(best) > 1:
            raise InputError(
                f"{self} holds the model's parameters {len(best)} times. Choose one: "
                f"{list_some((f'model.subtree={prefix}' for prefix in best), 6)}."
            )
        return best[0]


def _open_folder(folder: Path) -> Weights | None:
    weights = open_orbax(folder) or open_safetensors_folder(folder)
    if weights is None and (folder / SHARDING).is_file():
        return open_sharding(folder / SHARDING)
    return weights


def _open_file(file: Path) -> Weights | None:
    if not file.is_file():
        raise InputError(f"{file} is neither a file nor a folder. {WHAT_TO_GIVE}")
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


def _count_by_prefix(stored: Collection[str], wanted: Collection[str]) -> dict[str, int]:
    """Count the wanted names under each prefix."""
    counts: dict[str, int] = defaultdict(int)
    for parts in (name.split(".") for name in stored):
        for depth in range(len(parts)):
            if ".".join(parts[depth:]) in wanted:
                counts[".".join(parts[:depth])] += 1
    return dict(counts)
