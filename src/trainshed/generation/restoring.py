"""Gives a new model the weights of `model.pretrained`."""

import keras
import numpy as np

from trainshed.engines.settings import ModelSettings
from trainshed.errors import InputError, some_of
from trainshed.generation.subtree import Subtree

CLASSES = "class_emb.embedding"


def parameters_of(model: keras.Model) -> dict[str, keras.Variable]:
    """By their dotted names, without the model's own."""
    return {".".join(variable.path.split("/")[1:]): variable for variable in model.weights}


def restore(model: keras.Model, settings: ModelSettings) -> int:
    """Returns the number of rows in the checkpoint's class embedding."""
    assert settings.pretrained and settings.start
    variables = parameters_of(model)
    found = Subtree(settings.pretrained.path, settings.start.subtree, variables)
    shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
    rows, classes = found.shape(CLASSES)[0], shapes[CLASSES][0] - 1
    shapes[CLASSES] = rows, shapes[CLASSES][1]
    _check_shapes(found, shapes)
    for name, variable in variables.items():
        value = np.asarray(found.read(name), np.float32)
        if not np.isfinite(value).all():
            raise InputError(f"{found}: {name} holds NaN or infinity.")
        if name == CLASSES and rows == classes:
            value = np.concatenate([value, value.mean(axis=0, keepdims=True)])
        if value.shape == tuple(variable.shape):
            variable.assign(value)
    return rows


def _check_shapes(found: Subtree, shapes: dict[str, tuple[int, ...]]) -> None:
    last = "out_conv.bias"
    if found.shape(last) != shapes[last]:
        theirs = found.shape(last)[0]
        raise InputError(
            f"{found} draws pictures of {theirs} channel(s), and data.channels is {shapes[last][0]}."
            + f" Set data.channels={theirs}." * (theirs in (1, 3))
        )
    if unlike := [
        f"{name} is {found.shape(name)} and should be {shape}"
        for name, shape in shapes.items()
        if found.shape(name) != shape
    ]:
        raise InputError(f"{found} has the model's names, but is built otherwise: {some_of(unlike, 5)}.")
