"""Finds the jets, their labels and their weights in .npz files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, emit
from trainshed.formats.limits import Limits
from trainshed.formats.npz import Npz
from trainshed.formats.split_names import SPLIT_NAMES, split_named_in
from trainshed.records import Split
from trainshed.sources.fetch import Files

ROLES = {
    "x": "particles",
    **dict.fromkeys(("y", "label", "labels"), "labels"),
    **dict.fromkeys(("w", "weight", "weights", "sample_weight", "sample_weights"), "weights"),
}
NUMBERS = "biuf"  # Kinds of numpy type.


@dataclass(frozen=True, eq=False)
class Block:
    name: str  # As in "X_train in jets.npz".
    split: Split | None
    particles: NDArray[Any]  # Jets, particles, features.
    labels: list[str]
    weights: NDArray[np.float64] | None


@dataclass(frozen=True, slots=True)
class Jet:
    block: Block
    row: int
    digest: str
    count: int

    @property
    def name(self) -> str:
        return f"row {self.row} of {self.block.name}"

    @property
    def split(self) -> Split | None:
        return self.block.split

    @property
    def label(self) -> str:
        return self.block.labels[self.row]

    @property
    def weight(self) -> float:
        return 1.0 if self.block.weights is None else float(self.block.weights[self.row])


def find_blocks(files: Files, scratch: Path, limits: Limits) -> list[Block]:
    # A lone file may have any name: a URL need not end in one.
    names = [name for name in files.digests if name.lower().endswith(".npz") or len(files.digests) == 1]
    if not names:
        raise InputError(f"{files.origin} holds no .npz file, only: {some_of(files.digests) or 'nothing'}.")
    named_splits = list(map(split_named_in, names))
    # The names say something only if they tell files apart: a lone test.npz is just someone's trial.
    splits = named_splits if len(set(named_splits)) > 1 else [None] * len(names)
    return [
        block
        for name, split in zip(names, splits, strict=True)
        for block in _read_file(Npz(files.root / name, name, scratch, limits), split)
    ]


def role_of(key: str) -> str | None:
    return ROLES.get("_".join(word for word in key.lower().split("_") if word not in SPLIT_NAMES))


def check_particles(particles: NDArray[Any], name: str) -> None:
    if particles.ndim != 3 or particles.dtype.kind not in NUMBERS or not particles.shape[2]:
        raise InputError(
            f"{name} should be numbers in the shape (jets, particles, features), "
            f"but is {particles.dtype} in the shape {particles.shape}."
        )
    if len(particles) and not particles.shape[1]:
        raise InputError(f"{name} has the shape {particles.shape}, so none of its jets has a particle.")


def _read_file(file: Npz, split_of_file: Split | None) -> Iterator[Block]:
    found: dict[Split | None, dict[str, str]] = {}
    unread = []
    for key in file.keys:
        split = next((SPLIT_NAMES[word] for word in key.lower().split("_") if word in SPLIT_NAMES), None)
        role = role_of(key)
        if role is None:
            unread.append(key)
        elif (other := found.setdefault(split, {}).setdefault(role, key)) != key:
            raise InputError(f"{file.name} has both {other} and {key}, and either could be the {role}.")
    if not found or any({"particles", "labels"} - keys.keys() for keys in found.values()):
        raise InputError(
            f"{file.name} should hold X and y, or X_train, Y_train, X_test and Y_test. "
            f"It holds: {some_of(file.keys, 10) or 'no arrays'}."
        )
    if None in found and "train" in found:
        raise InputError(
            f"{file.name} has both {found[None]['particles']} and {found['train']['particles']}, "
            "which may be the same jets. Save one of them."
        )
    if unread:
        emit(Caution(f"These arrays of {file.name} are not read: {some_of(unread, 10)}."))
    for split, keys in found.items():
        yield _read_block(file, keys, split or split_of_file)


def _read_block(file: Npz, keys: dict[str, str], split: Split | None) -> Block:
    names = {role: f"{key} in {file.name}" for role, key in keys.items()}
    arrays = {role: file.read(key) for role, key in keys.items()}
    particles = arrays["particles"]
    check_particles(particles, names["particles"])
    for role, array in arrays.items():
        if array.shape[:1] != particles.shape[:1]:
            raise InputError(
                f"{names[role]} has the shape {array.shape}, and needs one row for each of the "
                f"{len(particles):,} jets of {keys['particles']}."
            )
    weights = _read_weights(arrays["weights"], names["weights"]) if "weights" in keys else None
    return Block(
        names["particles"], split, particles, _read_labels(arrays["labels"], names["labels"]), weights
    )


def _read_labels(labels: NDArray[Any], name: str) -> list[str]:
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.ndim == 1 and labels.dtype.kind in "SU":
        return _read_names(labels, name)
    if labels.ndim > 2 or labels.dtype.kind not in NUMBERS:
        raise InputError(f"{name} should be a class number or a one-hot row for each jet.")
    if labels.ndim == 2:
        _refuse(((labels == 1).sum(axis=1) != 1) | ((labels != 0).sum(axis=1) != 1), labels, name, "one-hot")
        labels = labels.argmax(axis=1)
    _refuse(~np.isfinite(labels) | (np.nan_to_num(labels) % 1 != 0), labels, name, "a whole number")
    return [str(int(label)) for label in labels]


def _read_names(labels: NDArray[Any], name: str) -> list[str]:
    distinct, numbers = np.unique(labels, return_inverse=True)
    try:
        names = (np.char.decode(distinct, "utf-8") if labels.dtype.kind == "S" else distinct).tolist()
    except UnicodeDecodeError as error:
        raise InputError(f"{name} holds {error.object!r}, which is not UTF-8 text.") from None
    if len(blank := np.flatnonzero(np.array([not each.strip() for each in names], bool)[numbers])):
        emit(
            Caution(
                f"{len(blank):,} label(s) of {name} are empty, first in row {blank[0]}, "
                "and count as a class. Remove any jets that are merely unlabelled."
            )
        )
    return [names[number] for number in numbers]


def _read_weights(weights: NDArray[Any], name: str) -> NDArray[np.float64]:
    if weights.shape[1:] not in ((), (1,)) or weights.dtype.kind not in NUMBERS:
        raise InputError(f"{name} should be one number for each jet.")
    with np.errstate(over="ignore"):
        weights = weights.reshape(-1).astype(np.float32).astype(np.float64)
    _refuse(~np.isfinite(weights) | (weights < 0), weights, name, "a weight of 0 or more")
    return weights


def _refuse(wrong: NDArray[np.bool_], values: NDArray[Any], name: str, expected: str) -> None:
    if wrong.any():
        row = wrong.argmax()
        raise InputError(f"Row {row} of {name} is {values[row].tolist()}, which is not {expected}.")
