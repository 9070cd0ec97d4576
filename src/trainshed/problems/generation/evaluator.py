"""Checks generated images with a registered classifier, `evaluate.judge`.

The classifier may be one of trainshed's, or any MLflow model with a signature.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.prepared import Images, open_split
from trainshed.errors import InputError, list_some
from trainshed.events import Progress, emit, warn
from trainshed.problems.registered import RegisteredModel
from trainshed.records import Dataset
from trainshed.serving.onednn import avoid_batch_of_one
from trainshed.serving.pixels import PixelRange, as_png

Pixels = NDArray[np.uint8]
COLUMN_TYPES = {"double": "float64", "float": "float32", "integer": "int32", "long": "int64"}
BATCH_SIZE = 64
MAX_REAL_IMAGES = 2000
MIN_REAL_ACCURACY = 0.8  # An evaluator that is worse on real images gets a warning.


class EvaluatorInputs:
    """Converts pixels to what a model's signature takes: image files, a tensor or one column per pixel."""

    def __init__(
        self,
        signature: list[dict[str, Any]],
        shape: tuple[int, ...],
        as_file: Callable[[Pixels], bytes] = as_png,
    ) -> None:
        self._as_file = as_file
        kinds = [each["type"] for each in signature]
        self._columns = [each.get("name", index) for index, each in enumerate(signature)]
        self._tensor: tuple[int, ...] | None = None
        self._dtype: str | None = None  # None for files.
        if kinds == ["binary"]:
            return
        if kinds == ["tensor"]:
            spec = signature[0]["tensor-spec"]
            self._dtype, self._tensor = spec["dtype"], tuple(spec["shape"][1:])
            if math.prod(self._tensor) != math.prod(shape):
                raise _signature_error(f"it takes {_format_shape(self._tensor)} numbers", shape)
        elif len(kinds) == math.prod(shape) and len(set(kinds)) == 1 and kinds[0] in COLUMN_TYPES:
            self._dtype = COLUMN_TYPES[kinds[0]]
        else:
            columns = f"it takes the column(s) {list_some(map(str, self._columns))}"
            raise _signature_error(columns if signature else "it has no signature", shape)

    @property
    def are_floats(self) -> bool:
        return self._dtype is not None and np.issubdtype(self._dtype, np.floating)

    def of(self, pixels: Pixels, value_range: list[float]) -> Any:
        if self._dtype is None:
            return pd.DataFrame({self._columns[0]: list(map(self._as_file, pixels))})
        values = np.interp(pixels, (0, 255), value_range) if self.are_floats else pixels
        values = values.astype(self._dtype)
        if self._tensor is None:
            return pd.DataFrame(values.reshape(len(pixels), -1), columns=self._columns)
        channels_first = values.transpose(0, 3, 1, 2)
        if values.shape[1:] != self._tensor == channels_first.shape[1:]:
            values = channels_first
        return values.reshape(-1, *self._tensor)


class Evaluator:
    """The classifier that `evaluate.judge` names, with its outputs mapped to the data's classes."""

    def __init__(self, model: RegisteredModel, dataset: Dataset, value_range: list[float]) -> None:
        self._classes, self._value_range = dataset.classes, value_range
        # A classifier of images with more than 8 bits refuses the samples as they are.
        pixel_range = model.metadata.get("pixel_range") if model.problem else None
        as_file = PixelRange(**pixel_range).as_tiff if pixel_range else as_png
        self.inputs = EvaluatorInputs(model.inputs, tuple(dataset.example_shape), as_file)
        self.known = self._known_classes(model.metadata.get("classes", dataset.classes))
        try:
            self._predictor = model.load()
        except Exception as error:  # Its code and its libraries may raise anything.
            raise InputError(f"evaluate.judge cannot be loaded: {type(error).__name__}: {error}") from error

    def classify(self, pixels: Images, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the predicted label of these rows, or -1 for a class that the data does not have."""
        indices = {name: index for index, name in enumerate(self._classes)}
        predicted: list[str] = []
        for start in range(0, len(rows), BATCH_SIZE):
            batch = np.asarray(pixels[rows[start : start + BATCH_SIZE]])
            predicted += avoid_batch_of_one(self._predict_names)(batch)
            emit(Progress("classifying", len(predicted), len(rows)))
        return np.array([indices.get(name, -1) for name in predicted])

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

    def _predict_names(self, pixels: Pixels) -> list[str]:
        try:
            outputs = self._predictor.predict(self.inputs.of(pixels, self._value_range))
        except Exception as error:
            raise InputError(f"evaluate.judge failed: {type(error).__name__}: {error}") from error
        is_named = isinstance(outputs, pd.DataFrame) and "label" in outputs
        predicted = np.asarray(outputs["label"] if is_named else outputs)
        if predicted.shape == (len(pixels), len(self._classes)):
            return [self._classes[index] for index in predicted.argmax(axis=1)]
        if predicted.size != len(pixels):
            raise InputError(
                f"evaluate.judge should give each image a label or {len(self._classes)} "
                f"scores, but for {len(pixels)} images its outputs have the shape {predicted.shape}."
            )
        return list(map(self._class_name, predicted.ravel().tolist()))

    def _class_name(self, output: object) -> str:
        """Read a number as a class's name if the classes are named by numbers, and else as its index."""
        if not isinstance(output, int | float):
            return str(output)
        if not float(output).is_integer():
            raise InputError(f"evaluate.judge predicts numbers such as {output:g}, which name no class.")
        is_index = not all(map(str.isdecimal, self._classes)) and 0 <= output < len(self._classes)
        return self._classes[int(output)] if is_index else str(int(output))


def score_samples(
    generate: Callable[[NDArray[np.int64]], Pixels], evaluator: Evaluator, dataset: Dataset, samples: int
) -> dict[str, float]:
    """Return the evaluator's accuracy on generated images, beside chance and its accuracy on real ones."""
    labels = np.repeat(evaluator.known, max(samples // len(evaluator.known), 1))
    predicted = evaluator.classify(generate(labels), np.arange(len(labels)))
    metrics = {
        "test_judge_accuracy": float(np.mean(predicted == labels)),
        # What the same samples would get if they had nothing to do with the requested class.
        "baseline_judge_accuracy": float(np.isin(predicted, evaluator.known).mean() / len(evaluator.known)),
    }
    test = open_split(dataset, "test")
    if len(real := np.flatnonzero(np.isin(test.labels, evaluator.known))):
        rows = np.sort(np.random.default_rng(0).permutation(real)[:MAX_REAL_IMAGES])
        on_real = float(np.mean(evaluator.classify(test.pixels, rows) == test.labels[rows]))
        metrics["real_judge_accuracy"] = on_real
        if on_real < MIN_REAL_ACCURACY:
            hint = " It may need another evaluate.judge_range." if evaluator.inputs.are_floats else ""
            warn(
                f"evaluate.judge gets only {on_real:.0%} of the real test images right, so its score "
                f"of the samples says little.{hint}"
            )
    return metrics


def _signature_error(cause: str, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"It is not a classifier of these images: {cause}, and a judge takes image files or "
        f"{_format_shape(shape)} numbers."
    )


def _format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
