"""The smoke test: a new worker loads a model as a service would, and sends it its own input example."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd


def try_model(folder: Path, problem: str) -> None:
    """Raise unless the model answers, with neither trainshed nor the problem's package to import."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The run's own worker may still hold the GPU's memory.
    with _unimportable({"trainshed", problem.partition(".")[0]}):
        model = mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)
        if (example := model.input_example) is None:
            return
        predictions = pd.DataFrame(model.predict(example))
    if len(predictions) != len(example):
        raise ValueError(f"it gave {len(predictions)} row(s) for {len(example)}")
    if not np.isfinite(predictions.select_dtypes("number").to_numpy(float)).all():
        raise ValueError("its answer holds NaN or infinity")


@contextmanager
def _unimportable(packages: set[str]) -> Iterator[None]:
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}
    sys.modules.update(dict.fromkeys(packages))  # type: ignore[arg-type]
    try:
        yield
    finally:
        sys.modules.update(hidden)
