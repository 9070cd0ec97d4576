"""`trainshed predict` for pictures."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.errors import InputError
from trainshed.formats.idx import read_idx
from trainshed.picture_sets.layout import IDX_IMAGES, is_picture
from trainshed.picture_sets.limit import VARIABLE, limit_in_serving, most_bytes
from trainshed.picture_sets.png import as_png
from trainshed.predicting.files import named_files
from trainshed.predicting.inputs import CLASSIFIED, Inputs, Item, Request, unreadable
from trainshed.predicting.limits import limits_in_force

PICTURES_AT_ONCE = 32


def predict(request: Request) -> Inputs:
    try:
        longest = most_bytes(limit_in_serving())
    except ValueError as error:
        raise InputError(str(error)) from None
    files = named_files(request, lambda path: _is_idx(path) or is_picture(path), "pictures")
    arrays = {
        file.name: _rows(file.path) for file in files if isinstance(file.path, Path) and _is_idx(file.path)
    }
    total = sum(len(rows) if isinstance(rows := arrays.get(file.name), np.ndarray) else 1 for file in files)
    items = (item for file in files for item in _items(file.name, arrays.get(file.name, file.path), longest))
    return Inputs(items, total, PICTURES_AT_ONCE, CLASSIFIED)


def _rows(idx: Path) -> NDArray[np.uint8] | Exception:
    try:
        return read_idx(idx, 3, limits_in_force())
    except (InputError, OSError) as error:
        return error


def _items(name: str, content: Path | NDArray[np.uint8] | Exception, longest: int) -> Iterator[Item]:
    if isinstance(content, Exception):
        yield unreadable({"input": name}, content)
    elif isinstance(content, Path):
        yield Item({"input": name}, functools.partial(_read, content, longest))
    else:
        for row, pixels in enumerate(content):
            yield Item({"input": f"{name}#{row}"}, functools.partial(_read, pixels, longest))


def _read(picture: Any, longest: int) -> dict[str, bytes]:
    if not isinstance(picture, Path):
        return {"image": as_png(picture)}
    if (size := picture.stat().st_size) > longest:
        raise InputError(f"It has {size:,} bytes, too many for a picture unless {VARIABLE} is raised.")
    return {"image": picture.read_bytes()}


def _is_idx(path: Path) -> bool:
    return bool(IDX_IMAGES.fullmatch(path.name))
