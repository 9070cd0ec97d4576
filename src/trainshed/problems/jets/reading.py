"""Reads and checks the arrays that `layout` has found: the jets, with their labels, weights and splits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.data.formats.limits import Limits
from trainshed.data.formats.names import split_named_in
from trainshed.data.sources.fetch import Files
from trainshed.errors import InputError
from trainshed.events import warn
from trainshed.problems.jets.layout import NUMERIC_KINDS, JetArrays, find_layout
from trainshed.problems.jets.settings import Data
from trainshed.records import Split

MAX_RARE_CLASSES = 50  # More labels than this, with under two jets each, are counts or ids.
ONE_CLASS_EACH = "train/jets gives each jet one class"
NOT_CLASSES_HINT = (
    f"These labels are measurements, and {ONE_CLASS_EACH}. "
    "Bin them into classes, or name another array with data.columns.label."
)


@dataclass(frozen=True, eq=False)
class Block:
    """One array of jets, with a label, a weight and a split for each."""

    name: str  # As in "X_train in jets.npz".
    splits: list[Split | None]
    particles: NDArray[Any]  # Its axes are jets, particles and features.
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
        return self.block.splits[self.row]

    @property
    def label(self) -> str:
        return self.block.labels[self.row]

    @property
    def weight(self) -> float:
        return 1.0 if self.block.weights is None else float(self.block.weights[self.row])


def read_blocks(files: Files, data: Data, scratch: Path) -> list[Block]:
    layout = find_layout(files, data)
    for warning in layout.warnings:
        warn(warning)
    return [_read_block(part, scratch, data.limits) for part in layout.parts]


def _read_block(part: JetArrays, scratch: Path, limits: Limits) -> Block:
    particles, label = part.particles.array.read(scratch, limits), part.label.array
    labels = _read_labels(label.read(scratch, limits), label.name)
    if (classes := len(set(labels))) > max(MAX_RARE_CLASSES, len(labels) / 2):
        raise InputError(
            f"{label.name} has {classes:,} different values for {len(labels):,} jets. {NOT_CLASSES_HINT}"
        )
    weight = part.weight.array if part.weight else None
    weights = _read_weights(weight.read(scratch, limits), weight.name) if weight else None
    return Block(part.particles.array.name, _read_splits(part, scratch, limits), particles, labels, weights)


def _read_splits(part: JetArrays, scratch: Path, limits: Limits) -> list[Split | None]:
    splits = np.full(part.particles.array.shape[0], None, object)
    # Held-out splits come last, so that they win over an array that selects the same jet for training.
    for marker in sorted(part.split_markers, key=lambda marker: marker.split not in (None, "train")):
        values, name = marker.array.read(scratch, limits), marker.array.name
        is_indices = marker.stem not in ("split", "is", "mask") and values.dtype.kind != "b"
        if is_indices:
            _refuse((values < 0) | (values >= len(splits)), values, name, "the row of a jet")
            splits[values] = marker.split
        elif len(values) != len(splits):
            raise InputError(
                f"{name} has {len(values):,} rows, and needs one for each of {len(splits):,} jets."
            )
        elif values.dtype.kind in "SU":
            texts, numbers = np.unique(values, return_inverse=True)
            named = [
                split_named_in(text if isinstance(text, str) else text.decode("latin-1")) for text in texts
            ]
            splits = np.array(named, object)[numbers]
            _refuse(~splits.astype(bool), values, name, "train, val or test")
        else:
            splits[values != 0] = marker.split
    if "train" in (
        named_splits := {marker.split for marker in part.split_markers}
    ):  # The rest is held out too.
        splits[~splits.astype(bool)] = "val" if "test" in named_splits else "test"
    return [split or part.split for split in splits]


def _read_labels(labels: NDArray[Any], name: str) -> list[str]:
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.ndim == 1 and labels.dtype.kind in "SU":
        return _read_names(labels, name)
    if labels.ndim > 2 or labels.dtype.kind not in NUMERIC_KINDS:
        raise InputError(f"{name} should be a class number or a one-hot row for each jet.")
    unlabelled = "Remove the jets that have no label."
    if labels.ndim == 2:
        _refuse(np.isnan(labels).any(axis=1), labels, name, "one-hot", unlabelled)
        _refuse(((labels != 0) & (labels != 1)).any(axis=1), labels, name, "one-hot", NOT_CLASSES_HINT)
        several = f"That jet has several labels, and {ONE_CLASS_EACH}. Save one class number for each."
        _refuse(labels.sum(axis=1) > 1, labels, name, "one-hot", several)
        _refuse(labels.sum(axis=1) == 0, labels, name, "one-hot", unlabelled)
        labels = labels.argmax(axis=1)
    _refuse(~np.isfinite(labels), labels, name, "a whole number", unlabelled)
    _refuse(labels % 1 != 0, labels, name, "a whole number", NOT_CLASSES_HINT)
    return [str(int(label)) for label in labels]


def _read_names(labels: NDArray[Any], name: str) -> list[str]:
    distinct, numbers = np.unique(labels, return_inverse=True)
    try:
        names = (np.char.decode(distinct, "utf-8") if labels.dtype.kind == "S" else distinct).tolist()
    except UnicodeDecodeError as error:
        raise InputError(f"{name} holds {error.object!r}, which is not UTF-8 text.") from None
    if len(blank := np.flatnonzero(np.array([not each.strip() for each in names], bool)[numbers])):
        warn(
            f"{len(blank):,} label(s) of {name} are empty, first in row {blank[0]}, "
            "and count as a class. Remove any jets that are merely unlabelled."
        )
    return [names[number] for number in numbers]


def _read_weights(weights: NDArray[Any], name: str) -> NDArray[np.float64]:
    if weights.shape[1:] not in ((), (1,)) or weights.dtype.kind not in NUMERIC_KINDS:
        raise InputError(f"{name} should be one number for each jet.")
    with np.errstate(over="ignore"):
        weights = weights.reshape(-1).astype(np.float32).astype(np.float64)
    _refuse(~np.isfinite(weights) | (weights < 0), weights, name, "a weight of 0 or more")
    return weights


def _refuse(wrong: NDArray[np.bool_], values: NDArray[Any], name: str, expected: str, hint: str = "") -> None:
    """Raise an error that names the first wrong row, if there is one."""
    if wrong.any():
        row = wrong.argmax()
        raise InputError(
            f"Row {row} of {name} is {values[row].tolist()}, which is not {expected}. {hint}".strip()
        )
