"""A registered classifier that says what each picture shows: one of ours, or any with a signature."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, Progress, emit
from trainshed.generation.judge_inputs import JudgeInputs, Pixels
from trainshed.picture_sets.depth import PixelRange
from trainshed.picture_sets.png import as_png
from trainshed.records import Dataset
from trainshed.served import Served
from trainshed.workers.onednn import avoid_batch_of_one

PICTURES_AT_ONCE = 64


class Judge:
    def __init__(self, model: Served, dataset: Dataset, black_and_white: list[float]) -> None:
        self._classes, self._black_and_white = dataset.classes, black_and_white
        # A classifier of images with more than 8 bits refuses the samples as they are.
        deep = model.metadata.get("pixel_range") if model.problem else None
        as_file = PixelRange(**deep).as_tiff if deep else as_png
        self.inputs = JudgeInputs(model.inputs, tuple(dataset.example_shape), as_file)
        self.known = self._known_classes(model.metadata.get("classes", dataset.classes))
        try:
            self._predictor = model.load()
        except Exception as error:  # Its code and its libraries are anyone's.
            raise InputError(f"evaluate.judge cannot be loaded: {type(error).__name__}: {error}") from error

    def labels_of(self, pixels: Pixels, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """-1 where it answers with a class that the data does not have."""
        places = {name: place for place, name in enumerate(self._classes)}
        said: list[str] = []
        for start in range(0, len(rows), PICTURES_AT_ONCE):
            batch = np.asarray(pixels[rows[start : start + PICTURES_AT_ONCE]])
            said += avoid_batch_of_one(self._name_each)(batch)
            emit(Progress("judging", len(said), len(rows)))
        return np.array([places.get(name, -1) for name in said])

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

    def _name_each(self, pixels: Pixels) -> list[str]:
        try:
            answers = self._predictor.predict(self.inputs.of(pixels, self._black_and_white))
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
        if not isinstance(answer, int | float):
            return str(answer)
        if not float(answer).is_integer():
            raise InputError(f"evaluate.judge answers with numbers such as {answer:g}, which name no class.")
        is_place = not all(map(str.isdecimal, self._classes)) and 0 <= answer < len(self._classes)
        return self._classes[int(answer)] if is_place else str(int(answer))
