"""What `trainshed inspect` prints: a tree for people, or JSON."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.filesize import decimal

from trainshed.artifacts import printable
from trainshed.cli.tables import print_rows
from trainshed.engines.hardware import gpus_in_sight
from trainshed.weights.contents import Array, Keys, Weights
from trainshed.weights.lacking import describe_lacking
from trainshed.weights.placements import Mesh

Leaf = tuple[Keys, list[str]]  # The rest of its way down, and its cells.


def as_json(weights: Weights) -> dict[str, Any]:
    arrays = [
        {
            "name": name,
            "device": str(array.placement) if array.placement else None,
            "shape": array.shape,
            "dtype": array.dtype,
            "mesh": asdict(array.placement) if isinstance(array.placement, Mesh) else None,
        }
        for name, array in sorted(weights.arrays.items(), key=lambda each: _in_order(each[0]))
    ]
    return {"arrays": arrays, "totals": _totals(weights)}


def print_weights(title: str, weights: Weights) -> None:
    print(f"{printable(title)}: {weights.format}\n")
    leaves = [(array.keys, _cells(array)) for array in weights.arrays.values()]
    # A string may be long, and so stands in the last column.
    leaves += [(keys, ["", "", text]) for keys, text in weights.others.items()]
    rows = list(_rows(leaves, ""))
    used = [any(column) for column in zip(*rows, strict=True)]
    print_rows([[cell for cell, is_used in zip(row, used, strict=True) if is_used] for row in rows])
    totals = _totals(weights)
    if not weights.has_data:
        print(f"\n{totals['arrays']:,} array(s). A manifest has no shapes, types or values.")
        return
    types = Counter(array.dtype for array in weights.arrays.values())
    mix = ", ".join(f"{count:,} {dtype}" for dtype, count in types.most_common())
    print(
        f"\n{totals['arrays']:,} array(s){f' ({mix})' * bool(mix)}, {totals['parameters']:,} parameters, "
        f"{decimal(totals['bytes'] or 0)}."
    )


def remarks(weights: Weights) -> list[str]:
    placements = [array.placement for array in weights.arrays.values() if array.placement]
    return [*(describe_lacking(placements, gpus_in_sight()) if placements else []), *weights.notes]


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


def _rows(leaves: list[Leaf], indent: str, above: Keys = ()) -> Iterator[list[str]]:
    """A node with one child shares its line, so that Flax's `kernel.value` takes one."""
    here = [cells for keys, cells in leaves if not keys]
    branches = defaultdict(list)
    for keys, cells in leaves:
        if keys:
            branches[keys[0]].append((keys[1:], cells))
    if here or (above and len(branches) > 1):
        yield [indent + ".".join(above), *(here[0] if here else ["", "", ""])]
        indent, above = f"{indent}  ", ()
    for key in sorted(branches, key=_in_order):
        yield from _rows(branches[key], indent, (*above, key))


def _in_order(name: str) -> list[tuple[int, str]]:
    """Layer 2 before layer 10."""
    return [(len(part) * (place % 2), part) for place, part in enumerate(re.split(r"([0-9]+)", name))]
