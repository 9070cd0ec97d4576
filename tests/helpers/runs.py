"""The arguments of a problem's `fit` and `objective`, for tests that call them on a worker with no flow."""

from pathlib import Path

from trainshed.engines.planning import plan_plain
from trainshed.engines.run import Run


def fit_arguments(open_split, dataset, model, settings, seed=0):
    nowhere = Path("/nonexistent")
    run = Run(dataset, plan_plain(), model, settings, seed, nowhere, nowhere)
    return open_split(dataset, "train"), open_split(dataset, "val"), run
