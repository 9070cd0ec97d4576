"""A registered classifier that says what each image shows: one of ours, or any with a signature."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.prepared import open_split
from trainshed.errors import InputError, list_some
from trainshed.events import Progress, emit, warn
from trainshed.problems.registered import RegisteredModel
from trainshed.records import Dataset
from trainshed.serving.onednn import avoid_batch_of_one
from trainshed.serving.pixels import PixelRange, as_png

Pixels = NDArray[np.uint8]
COLUMN_TYPES = {"double": "float64", "float": "float32", "integer": "int32", "long": "int64"}

IMAGES_AT_ONCE = 64

MOST_REAL_IMAGES = 2000
WEAK_JUDGE = 0.8  # Its accuracy on real images.


class EvaluatorInputs:
    def __init__(
        self,
        signature: list[dict[str, Any]],
        shape: tuple[int, ...],
        as_file: Callable[[Pixels], bytes] = as_png,
    ) -> None:
        self._as_file = as_file
        kinds = [each["type"] for each in signature]
        self._columns = [each.get("name", place) for place, each in enumerate(signature)]
        self._tensor: tuple[int, ...] | None = None
        self._dtype: str | None = None  # None for files.
        if kinds == ["binary"]:
            return
        if kinds == ["tensor"]:
            spec = signature[0]["tensor-spec"]
            self._dtype, self._tensor = spec["dtype"], tuple(spec["shape"][1:])
            if math.prod(self._tensor) != math.prod(shape):
                raise _unfit(f"it takes {_spelled(self._tensor)} numbers", shape)
        elif len(kinds) == math.prod(shape) and len(set(kinds)) == 1 and kinds[0] in COLUMN_TYPES:
            self._dtype = COLUMN_TYPES[kinds[0]]
        else:
            columns = f"it takes the column(s) {list_some(map(str, self._columns))}"
            raise _unfit(columns if signature else "it has no signature", shape)

    @property
    def are_floats(self) -> bool:
        return self._dtype is not None and np.issubdtype(self._dtype, np.floating)

    def of(self, pixels: Pixels, black_and_white: list[float]) -> Any:
        if self._dtype is None:
            return pd.DataFrame({self._columns[0]: list(map(self._as_file, pixels))})
        values = (np.interp(pixels, (0, 255), black_and_white) if self.are_floats else pixels).astype(
            self._dtype
        )
        if self._tensor is None:
            return pd.DataFrame(values.reshape(len(pixels), -1), columns=self._columns)
        planes = values.transpose(0, 3, 1, 2)
        is_planar = values.shape[1:] != self._tensor == planes.shape[1:]
        return (planes if is_planar else values).reshape(-1, *self._tensor)


def _unfit(cause: str, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"It is not a classifier of these images: {cause}, and a judge takes image files or "
        f"{_spelled(shape)} numbers."
    )


def _spelled(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


class Evaluator:
    def __init__(self, model: RegisteredModel, dataset: Dataset, black_and_white: list[float]) -> None:
        self._classes, self._black_and_white = dataset.classes, black_and_white
        # A classifier of images with more than 8 bits refuses the samples as they are.
        deep = model.metadata.get("pixel_range") if model.problem else None
        as_file = PixelRange(**deep).as_tiff if deep else as_png
        self.inputs = EvaluatorInputs(model.inputs, tuple(dataset.example_shape), as_file)
        self.known = self._known_classes(model.metadata.get("classes", dataset.classes))
        try:
            self._predictor = model.load()
        except Exception as error:  # Its code and its libraries are anyone's.
            raise InputError(f"evaluate.judge cannot be loaded: {type(error).__name__}: {error}") from error

    def labels_of(self, pixels: Pixels, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """-1 where it answers with a class that the data does not have."""
        places = {name: place for place, name in enumerate(self._classes)}
        said: list[str] = []
        for start in range(0, len(rows), IMAGES_AT_ONCE):
            batch = np.asarray(pixels[rows[start : start + IMAGES_AT_ONCE]])
            said += avoid_batch_of_one(self._name_each)(batch)
            emit(Progress("judging", len(said), len(rows)))
        return np.array([places.get(name, -1) for name in said])

    def _known_classes(self, own: list[str]) -> list[int]:
        unknown = [name for name in self._classes if name not in own]
        if len(unknown) == len(self._classes):
            raise InputError(
                f"evaluate.judge tells apart {list_some(own, 5)}, and none of the data's classes: "
                f"{list_some(unknown, 5)}."
            )
        if unknown:
            warn(f"evaluate.judge does not know, and so does not judge: {list_some(unknown, 10)}.")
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
                f"evaluate.judge should answer each image with a label or with {len(self._classes)} "
                f"scores, but for {len(pixels)} images its answers have the shape {said.shape}."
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


def judged(
    draw: Callable[[NDArray[np.int64]], Pixels], judge: Evaluator, dataset: Dataset, samples: int
) -> dict[str, float]:
    labels = np.repeat(judge.known, max(samples // len(judge.known), 1))
    said = judge.labels_of(draw(labels), np.arange(len(labels)))
    metrics = {
        "test_judge_accuracy": float(np.mean(said == labels)),
        # What the same samples would get if they had nothing to do with the class that was asked for.
        "baseline_judge_accuracy": float(np.isin(said, judge.known).mean() / len(judge.known)),
    }
    test = open_split(dataset, "test")
    if len(real := np.flatnonzero(np.isin(test.labels, judge.known))):
        some = np.sort(np.random.default_rng(0).permutation(real)[:MOST_REAL_IMAGES])
        on_real = float(np.mean(judge.labels_of(test.pixels, some) == test.labels[some]))
        metrics["real_judge_accuracy"] = on_real
        if on_real < WEAK_JUDGE:
            hint = " It may need another evaluate.judge_range." * judge.inputs.are_floats
            warn(
                f"evaluate.judge gets only {on_real:.0%} of the real test images right, so its word "
                f"on the samples says little.{hint}"
            )
    return metrics
