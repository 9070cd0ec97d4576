"""`trainshed predict` for pictures."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainshed.errors import InputError
from trainshed.formats.idx import read_idx
from trainshed.images.layout import IDX_IMAGES, is_picture
from trainshed.images.png import as_png
from trainshed.predicting.files import Named, named_files
from trainshed.predicting.inputs import CLASSIFIED, Inputs, Item, Request, unreadable

PICTURES_AT_ONCE = 32


def predict(request: Request) -> Inputs:
    files = named_files(request, lambda path: _is_idx(path) or is_picture(path), "pictures")
    items = [item for file in files for item in _items(file)]
    return Inputs(items, len(items), PICTURES_AT_ONCE, CLASSIFIED)


def _items(file: Named) -> Iterator[Item]:
    try:
        if isinstance(file.path, InputError):
            raise file.path
        if _is_idx(file.path):
            for row, pixels in enumerate(read_idx(file.path, rank=3)):
                yield Item({"input": f"{file.name}#{row}"}, functools.partial(_read, pixels))
        else:
            yield Item({"input": file.name}, functools.partial(_read, file.path))
    except (InputError, OSError) as error:
        yield unreadable({"input": file.name}, error)


def _read(picture: Any) -> dict[str, bytes]:
    return {"image": picture.read_bytes() if isinstance(picture, Path) else as_png(picture)}


def _is_idx(path: Path) -> bool:
    return bool(IDX_IMAGES.fullmatch(path.name))
