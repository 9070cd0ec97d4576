"""The smoke test: a new worker loads a model as a service would, and sends it an example."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd

from trainshed.data.frames import open_frame
from trainshed.records import Dataset

SAMPLE_ROWS = 4


def try_model(folder: Path, dataset: Dataset) -> None:
    """Raise unless the model answers, with neither trainshed nor the problem's package to import."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The run's own worker may still hold the GPU's memory.
    # A made-up row of a table may hold a category or a date that the model rightly refuses.
    rows = open_frame(dataset, "test").head(SAMPLE_ROWS) if dataset.task else None
    # In another folder, a file that `load` reads by a relative path is as absent as it will be in service.
    with (
        tempfile.TemporaryDirectory() as empty,
        chdir(empty),
        _unimportable({"trainshed", dataset.problem.partition(".")[0]}),
    ):
        model = mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)
        example = (
            model.input_example if rows is None else rows[model.metadata.get_input_schema().input_names()]
        )
        if example is None:
            return
        predictions = pd.DataFrame(model.predict(example))
    if len(predictions) != len(example):
        raise ValueError(f"it gave {len(predictions)} row(s) for {len(example)}")
    if not np.isfinite(predictions.select_dtypes("number").to_numpy(float)).all():
        raise ValueError("its answer holds NaN or infinity")


def try_export(folder: Path, inputs: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return an exported model's answers to all the inputs and to the first alone."""
    sys.dont_write_bytecode = True
    with _unimportable({"trainshed"}):
        model = mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)
        return model.predict(inputs), model.predict(inputs[:1])


@contextmanager
def _unimportable(packages: set[str]) -> Iterator[None]:
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}
    sys.modules.update(dict.fromkeys(packages))  # type: ignore[arg-type]
    try:
        yield
    finally:
        sys.modules.update(hidden)
