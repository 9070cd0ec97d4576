"""Loads a registered model's folder, runs its predictions, and caches them by example.

It does without MLflow, so that the gate's worker can choose the device.
"""

import functools
import importlib
import json
import os
import re
import sys
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from trainshed.cache.atomic import atomic_write, read_json
from trainshed.cache.digests import digest_of
from trainshed.cache.home import cache_folder
from trainshed.cache.keys import fingerprint
from trainshed.serving.onednn import avoid_batch_of_one

Rows = NDArray[np.int64]

FORMAT = 1


class RegisteredModel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        description = yaml.safe_load((folder / "MLmodel").read_bytes())
        self.metadata: dict[str, Any] = description.get("metadata") or {}
        self.uuid: str = description.get("model_uuid", "")
        self._flavor: dict[str, Any] = description["flavors"].get("python_function", {})
        self._signature: dict[str, Any] = description.get("signature") or {}

    @property
    def problem(self) -> str | None:
        """Its value of `data.problem`, or None for a model that trainshed did not make."""
        return self.metadata["problem"] if "trainshed_format" in self.metadata else None

    @property
    def inputs(self) -> list[dict[str, Any]]:
        """The columns or tensors of its signature."""
        return list(json.loads(self._signature.get("inputs") or "[]"))

    @cached_property
    def examples(self) -> set[str]:
        """The digests of its training and validation examples."""
        by_split = read_json(self.folder / self._flavor["data"] / "examples.json")
        return {*by_split["train"], *by_split["val"]}

    def load(self, **options: Any) -> Any:
        """Return the predictor that is stored in the model, as `mlflow.pyfunc.load_model` would load it."""
        code = str(self.folder / (self._flavor.get("code") or "code"))
        sys.path.append(code)
        try:
            loader = importlib.import_module(self._flavor["loader_module"])
        finally:
            sys.path.remove(code)
        config = self._flavor.get("config", {}) | options
        data = self.folder / self._flavor.get("data", "")
        return loader._load_pyfunc(str(data), *([config] if config else []))


def predict_batch(folder: Path, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a prediction for each row, or an `error` for a row that the model refuses."""
    import pandas as pd  # A dry run imports this module, and should not wait for pandas.

    predict = avoid_batch_of_one(_load_once(folder).predict)
    try:
        return list(predict(pd.DataFrame(rows, dtype=object)).to_dict("records"))
    except ValueError as error:
        # A model refuses a whole batch for one row, so halve the batch until that row stands alone.
        if half := len(rows) // 2:
            return predict_batch(folder, rows[:half]) + predict_batch(folder, rows[half:])
        return [{"error": re.sub(r"^\w+ 0 ", "It ", str(error))}]


def cached_outputs(
    model: RegisteredModel, keys: Sequence[str], rows: Rows, predict: Callable[[Rows], NDArray[Any]]
) -> NDArray[Any]:
    """Return `predict(rows)`, computing only the rows whose keys are not yet cached for this model."""
    name = digest_of([FORMAT, model.uuid, fingerprint([predict.__module__])])[:32]
    file = cache_folder() / "outputs" / name / "outputs.npz"
    known: dict[str, Any] = {}
    with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), np.load(file) as stored:
        known = dict(zip(stored["keys"].tolist(), stored["outputs"], strict=True))
        os.utime(file.parent)  # For `trainshed gc`, its age counts from its last use.
    missing = np.array([row for row in rows if keys[row] not in known], np.int64)
    if len(missing):
        known |= zip((keys[row] for row in missing), predict(missing), strict=True)
        with atomic_write(file) as written:
            np.savez(written, keys=list(known), outputs=list(known.values()))
    return np.array([known[keys[row]] for row in rows])


@functools.cache
def _load_once(folder: Path) -> Any:
    return RegisteredModel(folder).load()
