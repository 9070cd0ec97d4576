"""Caches a registered model's output for each example, so that a champion predicts each one once."""

import os
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.gate.exam import Rows
from trainshed.served import Served
from trainshed.store.atomic import replacing
from trainshed.store.code import fingerprint
from trainshed.store.digests import digest_of
from trainshed.store.home import cache_folder

FORMAT = 1


def cached_outputs(
    model: Served, keys: Sequence[str], rows: Rows, predict: Callable[[Rows], NDArray[Any]]
) -> NDArray[Any]:
    """Return `predict(rows)`, and call it only on the rows whose keys this model has not met."""
    name = digest_of([FORMAT, model.uuid, fingerprint([predict.__module__])])[:32]
    file = cache_folder() / "outputs" / name / "outputs.npz"
    known: dict[str, Any] = {}
    with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), np.load(file) as stored:
        known = dict(zip(stored["keys"].tolist(), stored["outputs"], strict=True))
        os.utime(file.parent)  # For `trainshed gc`, its age counts from its last use.
    missing = np.array([row for row in rows if keys[row] not in known], np.int64)
    if len(missing):
        known |= zip((keys[row] for row in missing), predict(missing), strict=True)
        with replacing(file) as written:
            np.savez(written, keys=list(known), outputs=list(known.values()))
    return np.array([known[keys[row]] for row in rows])
