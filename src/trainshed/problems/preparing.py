"""Calls a problem's `prepare`, or its `read`."""

import sys
from pathlib import Path
from typing import Any

from trainshed.problems.problem import Problem
from trainshed.problems.registered import RegisteredModel
from trainshed.problems.tracebacks import running_user_code
from trainshed.records import Dataset


def prepare_data(problem: Problem, **arguments: Any) -> Dataset:
    with running_user_code(traced=False):
        hooks = [] if problem.has("prepare") else filter(problem.has, ("read", "features"))
        own = {hook: problem.load(hook) for hook in hooks}
        dataset: Dataset = problem.load("prepare")(**arguments, **own)
    if arrow := sys.modules.get("pyarrow"):  # Else it would keep a table's memory while the model trains.
        arrow.default_memory_pool().release_unused()
    return dataset


def read_with_model(folder: Path, path: Path) -> Any:
    """Return what the `read` that a registered model carries makes of a file or a folder."""
    with running_user_code(traced=False):
        return RegisteredModel(folder).hooks.load("read")(path)
