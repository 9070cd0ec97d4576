"""A registered classifier that says what each picture shows: one of ours, or any with a signature."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, Progress, emit
from trainshed.picture_sets.png import as_png
from trainshed.records import Dataset
from trainshed.served import Served

Pixels = NDArray[np.uint8]
PICTURES_AT_ONCE = 64


class Judge:
    def __init__(self, model: Served, dataset: Dataset, black_and_white: list[float]) -> None:
        self._classes, self._black_and_white = dataset.classes, black_and_white
        self._as_input = self._reader(model.inputs, tuple(dataset.example_shape))
        self.known = self._known_classes(model.metadata.get("classes", dataset.classes))
        try:
            self._predictor = model.load()
        except Exception as error:  # Its code and its libraries are anyone's.
            raise InputError(f"evaluate.judge cannot be loaded: {type(error).__name__}: {error}") from error

    def share_right(self, pixels: Pixels, rows: NDArray[np.int64], labels: NDArray[np.int64]) -> float:
        right = 0
        for start in range(0, len(rows), PICTURES_AT_ONCE):
            some = rows[start : start + PICTURES_AT_ONCE]
            said = self._name_each(np.asarray(pixels[some]))
            right += sum(name == self._classes[label] for name, label in zip(said, labels[some], strict=True))
            emit(Progress("judging", start + len(some), len(rows)))
        return right / len(rows)

    def _known_classes(self, own: list[str]) -> list[int]:
        unknown = [name for name in self._classes if name not in own]
        if len(unknown) == len(self._classes):
            raise InputError(
                f"evaluate.judge tells apart {some_of(own, 5)}, and none of the data's classes: "
                f"{some_of(unknown, 5)}."
            )
        if unknown:
            emit(Caution(f"evaluate.judge does not know, and so does not judge: {some_of(unknown, 10)}."))
        return [label for label, name in enumerate(self._classes) if name in own]

    def _reader(self, inputs: list[dict[str, Any]], shape: tuple[int, ...]) -> Callable[[Pixels], Any]:
        kinds = [each["type"] for each in inputs]
        if kinds == ["binary"]:
            return lambda pixels: pd.DataFrame({inputs[0].get("name", 0): list(map(as_png, pixels))})
        if kinds == ["tensor"]:
            dtype, (_, *theirs) = inputs[0]["tensor-spec"]["dtype"], inputs[0]["tensor-spec"]["shape"]
            if math.prod(theirs) == math.prod(shape):
                is_planar = tuple(theirs) == (shape[2], *shape[:2]) != shape
                order = (0, 3, 1, 2) if is_planar else (0, 1, 2, 3)
                return lambda pixels: self._values(pixels.transpose(order), dtype).reshape(-1, *theirs)
        if len(inputs) == math.prod(shape) and len(set(kinds)) == 1:
            dtype = {"double": "float64", "float": "float32", "integer": "int32"}.get(kinds[0], "int64")
            names = [each.get("name", place) for place, each in enumerate(inputs)]
            return lambda pixels: pd.DataFrame(
                self._values(pixels, dtype).reshape(len(pixels), -1), None, names
            )
        raise InputError(
            f"evaluate.judge is not a classifier of these pictures: by its signature it should take picture "
            f"files, or {' x '.join(map(str, shape))} numbers each."
            + " It was logged with no signature."
            * (not inputs)
        )

    def _values(self, pixels: Pixels, dtype: str) -> NDArray[Any]:
        is_float = np.issubdtype(dtype, np.floating)
        return (np.interp(pixels, (0, 255), self._black_and_white) if is_float else pixels).astype(dtype)

    def _name_each(self, pixels: Pixels) -> list[str]:
        try:
            answers = self._predictor.predict(self._as_input(pixels))
        except Exception as error:
            raise InputError(f"evaluate.judge failed: {type(error).__name__}: {error}") from error
        is_named = isinstance(answers, pd.DataFrame) and "label" in answers
        said = np.asarray(answers["label"] if is_named else answers)
        if said.shape == (len(pixels), len(self._classes)):
            return [self._classes[place] for place in said.argmax(axis=1)]
        if said.size != len(pixels):
            raise InputError(
                f"evaluate.judge should answer each picture with a label or with {len(self._classes)} "
                f"scores, but for {len(pixels)} pictures its answers have the shape {said.shape}."
            )
        return list(map(self._class_named, said.ravel().tolist()))

    def _class_named(self, answer: object) -> str:
        """A number is a class's name if classes are named by numbers, and else its place among them."""
        if not isinstance(answer, int | float) or not float(answer).is_integer():
            return str(answer)
        is_place = not all(map(str.isdecimal, self._classes)) and 0 <= answer < len(self._classes)
        return self._classes[int(answer)] if is_place else str(int(answer))
