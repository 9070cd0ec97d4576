"""Loads a registered model's folder, and runs its predictions.

It does without MLflow, so that the gate's worker can choose the device.
"""

import functools
import importlib
import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from trainshed.cache.atomic import read_json
from trainshed.engines.batches import Rows
from trainshed.problems.interface import ExampleScores
from trainshed.problems.problem import Problem
from trainshed.problems.tracebacks import running_user_code
from trainshed.records import Framework, Task
from trainshed.serving.onednn import avoid_batch_of_one


class RegisteredModel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        description = yaml.safe_load((folder / "MLmodel").read_bytes())
        self.metadata: dict[str, Any] = description.get("metadata") or {}
        self.uuid: str = description.get("model_uuid", "")
        self._flavor: dict[str, Any] = description["flavors"].get("python_function", {})
        self._signature: dict[str, Any] = description.get("signature") or {}
        self.data = folder / self._flavor.get("data", "")
        self.serving: dict[str, Any] = self._flavor.get("config", {})
        self.label = f"version {folder.name}"
        self.device = ""  # Where to load a PyTorch model, if not on the device that it would choose.

    @property
    def problem(self) -> str | None:
        """Its value of `data.problem`, or None for a model that trainshed did not make."""
        return self.metadata["problem"] if "trainshed_format" in self.metadata else None

    @property
    def hooks(self) -> Problem:
        """Its problem. A user's is the copy that the model carries, since their folder may be gone."""
        carried = self.data / "code"
        return Problem(str(self.problem), [carried] if carried.is_dir() else [])

    @cached_property
    def framework(self) -> Framework | None:
        file = self.folder / "requirements.txt"
        libraries = set(
            re.findall(r"^[\w-]+", file.read_text("utf-8") if file.exists() else "", re.MULTILINE)
        )
        return "keras" if "tensorflow" in libraries else "torch" if "torch" in libraries else None

    @property
    def inputs(self) -> list[dict[str, Any]]:
        """The columns or tensors of its signature."""
        return list(json.loads(self._signature.get("inputs") or "[]"))

    @cached_property
    def examples(self) -> set[str]:
        """The digests of its training and validation examples."""
        by_split = read_json(self.data / "examples.json")
        return set(map(sys.intern, by_split["train"] + by_split["val"]))  # As a manifest's are.

    def load(self) -> Any:
        """Return the predictor that is stored in the model, as `mlflow.pyfunc.load_model` would load it."""
        code = str(self.folder / (self._flavor.get("code") or "code"))
        sys.path.append(code)
        try:
            loader = importlib.import_module(self._flavor["loader_module"])
        finally:
            sys.path.remove(code)
        device = {"device": self.device} if self.device and self.framework == "torch" else {}
        config = self.serving | device
        return loader._load_pyfunc(str(self.data), *([config] if config else []))


@dataclass(frozen=True)
class EvaluationSet:
    """The test examples on which the gate compares registered models."""

    digests: list[str]
    groups: list[str]  # Related examples are right or wrong together, so they are resampled together.
    # Both raise ValueError if the model cannot read these examples.
    score_model: Callable[[RegisteredModel, Rows], ExampleScores]
    classes: list[str] = field(default_factory=list)  # Of each example, where the targets are classes.
    digests_for: Callable[[RegisteredModel], list[str]] | None = None  # If not `digests`, for every model.
    task: Task | None = None  # Of a table.

    def seen_by(self, model: RegisteredModel) -> np.ndarray:
        """Return, for each example, whether the model was trained or chosen on it."""
        digests = self.digests_for(model) if self.digests_for else self.digests
        return np.array([digest in model.examples for digest in digests])


def predict_batch(folder: Path, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a prediction for each row, or an `error` for a row that the model refuses."""
    import pandas as pd  # A dry run imports this module, and should not wait for pandas.

    with running_user_code(traced=False):
        predict = avoid_batch_of_one(_load_once(folder).predict)
        try:
            return list(predict(pd.DataFrame(rows, dtype=object)).to_dict("records"))
        except ValueError as error:
            if len(rows) == 1:
                return [{"error": re.sub(r"^\w+ 0 ", "It ", str(error))}]
    # A model refuses a whole batch for one row, so halve the batch until that row stands alone.
    half = len(rows) // 2
    return predict_batch(folder, rows[:half]) + predict_batch(folder, rows[half:])


@functools.cache
def _load_once(folder: Path) -> Any:
    return RegisteredModel(folder).load()
