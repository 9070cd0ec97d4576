"""`trainshed inspect`."""

import json
import os
import re
import sys
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from trainshed.cli.weight_listing import as_json, print_weights, remarks
from trainshed.cli.working import own_workers, showing_progress
from trainshed.deployments.environment import settle_environment
from trainshed.display import shown
from trainshed.errors import InputError
from trainshed.gate.names import fits_in_a_uri
from trainshed.sources.locations import with_home
from trainshed.weights.contents import Weights
from trainshed.weights.exporting import export
from trainshed.weights.opening import open_weights
from trainshed.weights.safetensors_files import SUFFIX

MOST_BYTES_READ = 250 * 10**6  # Some damage shows only when a chunk is unpacked, and this much is quick.
MODEL = re.compile(r"(?:models:/)?(\w[^/@]*)(/\d+|@[\w-]+)?")


def inspect_command(options: Namespace) -> None:
    with tempfile.TemporaryDirectory(prefix="trainshed-") as scratch:
        title, weights = _open(options.checkpoint, Path(scratch))
        if options.export is not None:
            with showing_progress():
                export(weights, with_home(options.export))
        elif weights.has_data and not weights.files:  # Any bytes are valid values in safetensors.
            weights = _read_through(weights)
    written = [f"Wrote {len(weights.arrays):,} array(s) to {options.export}."] * bool(options.export)
    if options.json:
        print(json.dumps(as_json(weights)))
    else:
        print_weights(title, weights)
    for line in [*remarks(weights), *written]:
        print(shown(line.replace("\n", r"\n")), file=sys.stderr if options.json else sys.stdout)


def _open(typed: str, scratch: Path) -> tuple[str, Weights]:
    """A path goes before a registered model of the same name."""
    path = with_home(typed)
    if "://" in typed or not typed:
        raise InputError("Give a path on this machine, or a registered model. Download a remote one first.")
    is_a_name = (parts := MODEL.fullmatch(typed)) and fits_in_a_uri(parts[1])
    if os.path.lexists(path) or not is_a_name or typed.endswith((SUFFIX, "_sharding")):
        weights = open_weights(path)
        return str(weights.path), weights
    settle_environment()
    from trainshed.tracking.lookup import find_registered  # Imports MLflow, which reads the environment.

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
        with own_workers("inspect", {}) as workers:
            workers.any().call("trainshed.weights.graphs:copy_weights", graph=graph.parent, file=copy)
        return replace(open_weights(copy), format="registered Keras model")
    if file := min(folder.rglob(f"*{SUFFIX}"), default=None):
        return replace(open_weights(file.parent), format="registered model (safetensors)")
    raise InputError("it has neither a TensorFlow graph nor a safetensors file.")


def _read_through(weights: Weights) -> Weights:
    if sum(array.bytes for array in weights.arrays.values()) > MOST_BYTES_READ:
        unread = "Every chunk is there, but at this size none was unpacked. --export reads them all."
        return replace(weights, notes=[*weights.notes, unread])
    for name in weights.arrays:
        weights.read(name)
    return weights
