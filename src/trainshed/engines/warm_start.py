"""Chooses which of the champion's weights a new model starts from."""

from collections.abc import Mapping, Sequence
from typing import Any

from trainshed.events import Note, emit, warn

MAX_FRESH_ARRAYS = 2

Weights = Mapping[str, Any]  # Arrays by name.


def matching_weights(shapes: Mapping[str, Sequence[int]], champions: Weights) -> Weights:
    """Return those that fit a model of these shapes, if all do but for a head for other classes."""
    fitting = {name: each for name, each in champions.items() if each.shape == tuple(shapes.get(name, [-1]))}
    if len(shapes) - len(fitting) > MAX_FRESH_ARRAYS or not fitting:
        warn("train.warm_start has no effect this time: the earlier weights do not fit this model.")
        return {}
    emit(Note(f"{len(fitting):,} of the {len(shapes):,} arrays of weights start from the earlier ones"))
    return fitting
