"""Calls a user's `hooks.check_data` and `hooks.after_promotion` on a worker, and defines what they get."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from trainshed.cache.dependencies import import_audited, use_folders
from trainshed.data.manifest import MANIFEST, Manifest
from trainshed.errors import InputError, RunError
from trainshed.problems.problem import Problem
from trainshed.problems.tracebacks import running_user_code
from trainshed.records import SPLITS, Dataset, Split


class PreparedData:
    """Today's data, after it was split. The argument of `hooks.check_data`."""

    def __init__(self, problem: Problem, dataset: Dataset) -> None:
        self._problem, self._dataset = problem, dataset
        self.sizes: dict[Split, int] = dataset.sizes
        self.classes: list[str] = dataset.classes

    @cached_property
    def examples(self) -> pd.DataFrame:
        """A row for each example, with its `name`, its `split` and, where there are classes, its `label`."""
        rows = pd.DataFrame(Manifest.read(self._dataset.folder / MANIFEST).used_in(*SPLITS))
        return rows.rename(columns={"target": "label"})[
            ["name", "split", "label"][: 3 if self.classes else 2]
        ]

    @cached_property
    def train(self) -> Any:
        """The training split as `fit` gets it: for a table, a DataFrame."""
        return self._problem.load("open_split")(self._dataset, "train")

    @cached_property
    def val(self) -> Any:
        return self._problem.load("open_split")(self._dataset, "val")

    @cached_property
    def test(self) -> Any:
        return self._problem.load("open_split")(self._dataset, "test")


@dataclass(frozen=True)
class Promotion:
    """A change of champion. The argument of `hooks.after_promotion`."""

    name: str
    version: int
    previous: int | None

    @property
    def uri(self) -> str:
        """What `mlflow.pyfunc.load_model` takes."""
        return f"models:/{self.name}/{self.version}"


def check_data(hook: str, problem: Problem, dataset: Dataset) -> None:
    try:
        returned = _call(hook, problem, PreparedData(problem, dataset))
    except RunError as error:
        raise InputError(f"hooks.check_data stopped the run. {error}") from error
    if isinstance(returned, bool | np.bool_) and not returned:
        raise InputError(f"hooks.check_data stopped the run: {hook} returned False.")


def after_promotion(hook: str, problem: Problem, tracking_uri: str, **promotion: Any) -> None:
    os.environ["MLFLOW_TRACKING_URI"] = tracking_uri
    _call(hook, problem, Promotion(**promotion))


def _call(hook: str, problem: Problem, argument: object) -> Any:
    use_folders(problem.folders)
    with running_user_code(traced=False):
        return import_audited(":".join(hook.rsplit(".", 1)))(argument)
