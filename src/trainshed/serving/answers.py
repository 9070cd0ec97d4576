"""Serves the function that `load` returns: types its input as in training, and checks its answers."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .columns import as_text, restore_types
from .pyfunc import Served, with_labels

SUM_TOLERANCE = 0.02  # Half precision rounds that much.
THRESHOLD = 0.5
RIGHT_ANSWERS = {
    "regression": "one number for each row:\n\n    return lambda table: model.predict(table)",
    "classification": (
        "a DataFrame of probabilities, with a row for each row and a column for each class ({classes}):\n\n"
        "    return lambda table: pandas.DataFrame(model.predict_proba(table), columns=model.classes_)"
    ),
    "multilabel": (
        "a DataFrame of probabilities, with a row for each row and a column for each target ({classes}):\n\n"
        "    return lambda table: pandas.DataFrame(model.predict(table), columns=TARGETS)"
    ),
    None: "a DataFrame with a row for each row.",
}


class WrongAnswer(TypeError):
    is_the_models_fault = True  # Each registered model has its own copy of this class.


class Predictor:
    def __init__(self, folder: Path, model: Any) -> None:
        description = json.loads((folder / "model.json").read_bytes())
        self.name, self.task, self.classes = (description[key] for key in ("module", "task", "classes"))
        self.types, self.day_first = map(description["reader"].get, ("columns", "day_first"))
        self.model = model
        if not callable(self.model):
            raise self._wrong_answer(f"is missing: `load` returns {type(self.model).__name__}")

    def __call__(self, model_input: Any) -> pd.DataFrame:
        index = getattr(model_input, "index", None) if self.types else None
        answers = self._answer(model_input)
        return answers.set_axis(index) if isinstance(index, pd.Index) else answers

    def _answer(self, model_input: Any) -> pd.DataFrame:
        if self.types:
            model_input = restore_types(pd.DataFrame(model_input), self.types, self.day_first)
        answer = self.model(model_input.copy() if self.types else model_input)
        if self.types and isinstance(answer, pd.DataFrame | pd.Series):
            in_order = answer.sort_index() if answer.index.dtype.kind == "i" else answer
            # It may have sorted the rows, as for a lag. Their index still says which is which.
            answer = in_order if in_order.index.equals(model_input.index) else answer
        if self.task is None:
            return pd.DataFrame(answer)
        if self.task == "regression":
            return pd.DataFrame({"prediction": self._numbers(answer, len(model_input), 1)[:, 0]})
        probabilities = self._probabilities(answer, len(model_input))
        if self.task == "classification":
            return with_labels(pd.DataFrame(probabilities, columns=self.classes))
        labels = [[self.classes[at] for at in np.flatnonzero(row >= THRESHOLD)] for row in probabilities]
        return pd.DataFrame({"labels": labels, "probabilities": probabilities.tolist()})

    def _probabilities(self, answer: Any, rows: int) -> np.ndarray:
        if not isinstance(answer, pd.DataFrame):  # An array does not say which column is which class.
            raise self._wrong_answer(f"gives {_describe(answer)}")
        named = answer.rename(columns=as_text)
        if sorted(named.columns) != sorted(self.classes):
            raise self._wrong_answer(f"gives the columns {', '.join(named.columns[:10])}")
        values = self._numbers(named[self.classes], rows, len(self.classes))
        if ((values < 0) | (values > 1 + SUM_TOLERANCE)).any():
            raise self._wrong_answer("gives numbers outside 0 to 1, perhaps logits")
        if self.task == "classification" and (np.abs(values.sum(axis=1) - 1) > SUM_TOLERANCE).any():
            raise self._wrong_answer("gives rows that do not add up to 1")
        return values

    def _numbers(self, answer: Any, rows: int, columns: int) -> np.ndarray:
        try:
            values = np.asarray(answer, np.float64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise self._wrong_answer(f"gives {_describe(answer)} ({error})") from None
        if np.squeeze(values).shape != np.squeeze(np.empty((rows, columns))).shape:
            raise self._wrong_answer(f"gives {_describe(answer)} for {rows:,} rows")
        values = values.reshape(rows, columns)
        if len(unfit := np.flatnonzero(~np.isfinite(values).all(axis=1))):
            raise ValueError(f"Row {unfit[0]} gets NaN or infinity from the model. Has it an empty cell?")
        return values

    def _wrong_answer(self, fault: str) -> WrongAnswer:
        right = RIGHT_ANSWERS[self.task].format(classes=", ".join(self.classes[:10]))
        return WrongAnswer(f"The function from {self.name}.load {fault}. It should give {right}")


def checking_loader(load: Callable[..., Any]) -> Callable[..., Served]:
    """Return MLflow's entry point. The model's serving settings become keyword arguments of `load`."""

    def load_pyfunc(data_path: str, model_config: dict[str, Any] | None = None) -> Served:
        folder = Path(data_path)
        return Served(Predictor(folder, load(folder / "model", **(model_config or {}))), lambda frame: frame)

    return load_pyfunc


def _describe(answer: Any) -> str:
    shape = f" of shape {tuple(answer.shape)}" if hasattr(answer, "shape") else ""
    return f"{type(answer).__name__}{shape}"
