"""Packages an image classifier for the registry, and reads its inputs for `trainshed predict`."""

import functools
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trainshed.cache.atomic import read_json
from trainshed.data.formats.idx import read_idx
from trainshed.data.images.layout import IDX_IMAGES, is_image
from trainshed.errors import InputError
from trainshed.problems.inputs import list_input_files, predict_limits
from trainshed.problems.interface import (
    CLASSIFIER_FIELDS,
    CLASSIFIER_OUTPUTS,
    Inputs,
    Item,
    Request,
    Signature,
    unreadable_item,
)
from trainshed.serving.image_reader import MAX_PIXELS_VARIABLE, Reader, max_file_bytes, serving_max_pixels
from trainshed.serving.pixels import as_png

if TYPE_CHECKING:  # Hooks are found by reading this file, and `load` is imported only on workers.
    from trainshed.serving.images import load as load

BATCH_SIZE = 32


def signature(model_dir: Path) -> Signature:
    description = read_json(model_dir / "model.json")
    # The example is synthetic, so that none of the user's images travels with the model.
    pixels = np.asarray(Image.radial_gradient("L").resize((32, 32)))
    pixel_range = Reader.of(description["reader"]).pixel_range
    example, metadata = as_png(pixels), {"classes": description["classes"]}
    if not pixel_range.takes_8_bit:
        example, metadata["pixel_range"] = pixel_range.as_tiff(pixels), asdict(pixel_range)
    return Signature({"image": "binary"}, CLASSIFIER_OUTPUTS, {"image": [example]}, metadata)


def read_inputs(request: Request) -> Inputs:
    """Return an item for each image file, and for each row of an IDX file."""
    try:
        max_bytes = max_file_bytes(serving_max_pixels())
    except ValueError as error:
        raise InputError(str(error)) from None
    files = list_input_files(request, lambda path: _is_idx(path) or is_image(path), "images")
    arrays = {
        file.name: _read_idx_or_error(file.path)
        for file in files
        if isinstance(file.path, Path) and _is_idx(file.path)
    }
    total = sum(len(rows) if isinstance(rows := arrays.get(file.name), np.ndarray) else 1 for file in files)
    items = (
        item for file in files for item in _items(file.name, arrays.get(file.name, file.path), max_bytes)
    )
    return Inputs(items, total, BATCH_SIZE, CLASSIFIER_FIELDS)


def _read_idx_or_error(idx: Path) -> NDArray[np.uint8] | Exception:
    try:
        return read_idx(idx, 3, predict_limits())
    except (InputError, OSError) as error:
        return error


def _items(name: str, content: Path | NDArray[np.uint8] | Exception, max_bytes: int) -> Iterator[Item]:
    if isinstance(content, Exception):
        yield unreadable_item({"input": name}, content)
    elif isinstance(content, Path):
        yield Item({"input": name}, functools.partial(_read, content, max_bytes))
    else:
        for row, pixels in enumerate(content):
            yield Item({"input": f"{name}#{row}"}, functools.partial(_read, pixels, max_bytes))


def _read(image: Any, max_bytes: int) -> dict[str, bytes]:
    if not isinstance(image, Path):
        return {"image": as_png(image)}
    if (size := image.stat().st_size) > max_bytes:
        raise InputError(
            f"It has {size:,} bytes, too many for an image unless {MAX_PIXELS_VARIABLE} is raised."
        )
    return {"image": image.read_bytes()}


def _is_idx(path: Path) -> bool:
    return bool(IDX_IMAGES.fullmatch(path.name))
