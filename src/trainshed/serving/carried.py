"""The registered model of a user's own problem: their `load`, run from its own copy of their code."""

import importlib
import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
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


class Code:
    """A model's copy of the user's modules, which are importable only while it runs.

    So two versions of one helper, or a helper and the caller's module of that name, never meet. The
    modules keep their names, which a pickle needs.
    """

    # Shared by all models in the process, though each has its own copy of this file.
    _lock = vars(sys).setdefault("_trainshed_import_lock", threading.RLock())

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder.absolute())
        self._names = {path.name.partition(".")[0] for path in folder.iterdir()}
        self._modules: dict[str, Any] = {}

    @contextmanager
    def importable(self) -> Iterator[None]:
        with self._lock:
            others, wrote_no_bytecode = _take_modules(self._names), sys.dont_write_bytecode
            sys.modules.update(self._modules)
            sys.path.insert(0, self._folder)
            sys.dont_write_bytecode = True
            try:
                with _standing_in_for_trainshed():
                    yield
            finally:
                sys.dont_write_bytecode = wrote_no_bytecode
                sys.path.remove(self._folder)
                self._modules = _take_modules(self._names)
                sys.modules.update(others)


class Predictor:
    def __init__(self, folder: Path, device: str = "", **settings: Any) -> None:
        description = json.loads((folder / "model.json").read_bytes())
        self.name, self.task, self.classes = (description[key] for key in ("module", "task", "classes"))
        self.types = description["reader"].get("columns")
        self.code = Code(folder / "code")
        with self.code.importable():
            self.model = importlib.import_module(self.name).load(folder / "model", **settings)
        if not callable(self.model):
            raise self._wrong_answer(f"is missing: `load` returns {type(self.model).__name__}")

    def __call__(self, model_input: Any) -> pd.DataFrame:
        index = getattr(model_input, "index", None) if self.types else None
        answers = self._answer(model_input)
        return answers.set_axis(index) if isinstance(index, pd.Index) else answers

    def _answer(self, model_input: Any) -> pd.DataFrame:
        if self.types:
            model_input = restore_types(pd.DataFrame(model_input), self.types)
        with self.code.importable():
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


def _load_pyfunc(data_path: str, model_config: dict[str, Any] | None = None) -> Served:
    """MLflow's entry point."""
    return Served(Predictor(Path(data_path), **(model_config or {})), lambda frame: frame)


def _describe(answer: Any) -> str:
    shape = f" of shape {tuple(answer.shape)}" if hasattr(answer, "shape") else ""
    return f"{type(answer).__name__}{shape}"


class _Unused:
    """Stands for a name of trainshed's, such as Metric, that a module mentions and only training uses."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass


class _StandIn:
    """Imports trainshed, or any module of it, as a package of unused names."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] == "trainshed" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def unused(name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            return _Unused

        module.__getattr__ = unused  # type: ignore[method-assign]


@contextmanager
def _standing_in_for_trainshed() -> Iterator[None]:
    if sys.modules.get("trainshed"):
        yield
        return
    blocked = _take_modules({"trainshed"})
    sys.meta_path.insert(0, finder := _StandIn())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _take_modules({"trainshed"})
        sys.modules.update(blocked)


def _take_modules(packages: set[str]) -> dict[str, Any]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}
