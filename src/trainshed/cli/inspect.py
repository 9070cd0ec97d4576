"""`trainshed inspect`: shows or exports the arrays of a checkpoint or a registered model."""

import json
import os
import re
import sys
import tempfile
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from trainshed.cli.printing import print_rows
from trainshed.data.locations import expand_home
from trainshed.deployments.servers import configure_environment
from trainshed.errors import InputError
from trainshed.formatting import printable
from trainshed.gate.names import fits_in_a_uri
from trainshed.runtime.display import sanitize, showing_progress
from trainshed.weights.contents import Array, Keys, Mesh, Weights, describe_devices
from trainshed.weights.opening import open_weights
from trainshed.weights.safetensors_files import SUFFIX, export
from trainshed.workers.group import temporary_workers
from trainshed.workers.hardware import count_visible_gpus

Leaf = tuple[Keys, list[str]]  # The keys that remain on the way down to a value, and its table cells.

MAX_VERIFIED_BYTES = 250 * 10**6  # This much is quick to unpack.
MODEL_REFERENCE = re.compile(r"(?:models:/)?(\w[^/@]*)(/\d+|@[\w-]+)?")


def inspect_command(options: Namespace) -> None:
    with tempfile.TemporaryDirectory(prefix="trainshed-") as scratch:
        title, weights = _open(options.checkpoint, Path(scratch))
        if options.export is not None:
            with showing_progress():
                export(weights, expand_home(options.export))
        elif weights.has_data and not weights.files:  # Any bytes are valid values in safetensors.
            weights = _verify(weights)
    if options.json:
        print(json.dumps(_as_json(weights)))
    else:
        _print_weights(title, weights)
    placements = [array.placement for array in weights.arrays.values() if array.placement]
    notes = [*(describe_devices(placements, count_visible_gpus()) if placements else []), *weights.notes]
    if options.export:
        notes.append(f"Wrote {len(weights.arrays):,} array(s) to {options.export}.")
    for note in notes:
        print(sanitize(note.replace("\n", r"\n")), file=sys.stderr if options.json else sys.stdout)


def _open(typed: str, scratch: Path) -> tuple[str, Weights]:
    """Return a title and the weights. A path takes precedence over a registered model of the same name."""
    path = expand_home(typed)
    if "://" in typed or not typed:
        raise InputError("Give a path on this machine, or a registered model. Download a remote one first.")
    is_a_name = (parts := MODEL_REFERENCE.fullmatch(typed)) and fits_in_a_uri(parts[1])
    if os.path.lexists(path) or not is_a_name or typed.endswith((SUFFIX, "_sharding")):
        weights = open_weights(path)
        return str(weights.path), weights
    configure_environment()
    from trainshed.tracking.registry import find_registered  # Imports MLflow, which reads the environment.

    try:
        registry, version = find_registered(typed)
    except InputError as error:
        raise InputError(f"{typed} is neither a file nor a folder. {error}") from None
    title, folder = f"{registry.name}/{version}", registry.fetch(version, scratch).folder
    try:
        return title, _open_registered(folder, scratch)
    except InputError as error:
        cause = str(error).replace(f"{folder}/", "")
        raise InputError(f"The weights of {title} cannot be read: {cause}") from None


def _open_registered(folder: Path, scratch: Path) -> Weights:
    if graph := min(folder.rglob("saved_model.pb"), default=None):
        copy = scratch / f"graph{SUFFIX}"
        with temporary_workers("inspect", {}) as workers:
            workers.any().call("trainshed.weights.graphs:copy_weights", graph=graph.parent, file=copy)
        return replace(open_weights(copy), format="registered Keras model")
    if program := min(folder.rglob("*.pt2"), default=None):
        copy = scratch / f"program{SUFFIX}"
        with temporary_workers("inspect", {}) as workers:
            workers.any().call("trainshed.weights.programs:copy_weights", program=program, file=copy)
        return replace(open_weights(copy), format="registered PyTorch model")
    if file := min(folder.rglob(f"*{SUFFIX}"), default=None):
        return replace(open_weights(file.parent), format="registered model (safetensors)")
    raise InputError("it has no TensorFlow graph, PyTorch program or safetensors file.")


def _verify(weights: Weights) -> Weights:
    """Read every array of a small checkpoint, since some damage shows only when a chunk is unpacked."""
    if sum(array.bytes for array in weights.arrays.values()) > MAX_VERIFIED_BYTES:
        unread = "Every chunk is there, but at this size none was unpacked. --export reads them all."
        return replace(weights, notes=[*weights.notes, unread])
    for name in weights.arrays:
        weights.read(name)
    return weights


def _as_json(weights: Weights) -> dict[str, Any]:
    arrays = [
        {
            "name": name,
            "device": str(array.placement) if array.placement else None,
            "shape": array.shape,
            "dtype": array.dtype,
            "mesh": asdict(array.placement) if isinstance(array.placement, Mesh) else None,
        }
        for name, array in sorted(weights.arrays.items(), key=lambda each: _natural_order(each[0]))
    ]
    return {"arrays": arrays, "totals": _totals(weights)}


def _print_weights(title: str, weights: Weights) -> None:
    print(f"{printable(title)}: {weights.format}\n")
    leaves = [(array.keys, _cells(array)) for array in weights.arrays.values()]
    # A string may be long, and so stands in the last column.
    leaves += [(keys, ["", "", text]) for keys, text in weights.others.items()]
    rows = list(_tree_rows(leaves, ""))
    used = [any(column) for column in zip(*rows, strict=True)]
    print_rows([[cell for cell, is_used in zip(row, used, strict=True) if is_used] for row in rows])
    totals = _totals(weights)
    if not weights.has_data:
        print(f"\n{totals['arrays']:,} array(s). A manifest has no shapes, types or values.")
        return
    types = Counter(array.dtype for array in weights.arrays.values())
    mix = ", ".join(f"{count:,} {dtype}" for dtype, count in types.most_common())
    arrays = f"{totals['arrays']:,} array(s)" + (f" ({mix})" if mix else "")
    print(f"\n{arrays}, {totals['parameters']:,} parameters, {decimal(totals['bytes'] or 0)}.")


def _totals(weights: Weights) -> dict[str, int | None]:
    arrays = weights.arrays.values()
    return {
        "arrays": len(arrays),
        "parameters": sum(array.size for array in arrays) if weights.has_data else None,
        "bytes": sum(array.bytes for array in arrays) if weights.has_data else None,
    }


def _cells(array: Array) -> list[str]:
    shape = "" if array.shape is None else " x ".join(map(str, array.shape)) or "scalar"
    return [shape, array.dtype or "", str(array.placement or "")]


def _tree_rows(leaves: list[Leaf], indent: str, above: Keys = ()) -> Iterator[list[str]]:
    """Yield the tree's rows. A node with one child shares its line, so Flax's `kernel.value` takes one."""
    here = [cells for keys, cells in leaves if not keys]
    branches = defaultdict(list)
    for keys, cells in leaves:
        if keys:
            branches[keys[0]].append((keys[1:], cells))
    if here or (above and len(branches) > 1):
        yield [indent + ".".join(above), *(here[0] if here else ["", "", ""])]
        indent, above = f"{indent}  ", ()
    for key in sorted(branches, key=_natural_order):
        yield from _tree_rows(branches[key], indent, (*above, key))


def _natural_order(name: str) -> list[tuple[int, str]]:
    """Return a sort key that puts layer 2 before layer 10."""
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split(r"([0-9]+)", name))]
