"""Makes an MLflow model of a problem's `load`, and gives each task's answers their columns."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

Function = Callable[[Any], Any]


class Served:
    """The function that `load` returned, as MLflow calls it. Its other attributes show through."""

    def __init__(self, function: Function, to_frame: Callable[[Any], pd.DataFrame]) -> None:
        self.function, self._to_frame = function, to_frame

    def predict(self, model_input: Any) -> pd.DataFrame:
        return self._to_frame(self.function(model_input))

    def __getattr__(self, name: str) -> Any:
        if name == "function" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.function, name)


def pyfunc_loader(
    load: Callable[..., Function], to_frame: Callable[[Any], pd.DataFrame] = lambda frame: frame
) -> Callable[..., Served]:
    """Return MLflow's entry point. The model's serving settings become keyword arguments of `load`."""

    def load_pyfunc(data_path: str, model_config: dict[str, Any] | None = None) -> Served:
        return Served(load(Path(data_path), **(model_config or {})), to_frame)

    return load_pyfunc


def with_labels(probabilities: pd.DataFrame) -> pd.DataFrame:
    """Return a classifier's answers, given a column of probabilities for each class."""
    values = probabilities.to_numpy(np.float64)
    return pd.DataFrame(
        {
            "label": probabilities.columns[values.argmax(axis=1)].tolist(),
            "probability": values.max(axis=1),
            "probabilities": values.tolist(),
        }
    )
