"""The registered image classifier: image files in, labels and probabilities out."""

import base64
import binascii
import json
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .graph import load_graph
from .image_reader import (
    MAX_PIXELS_VARIABLE,
    PixelRangeMismatch,
    Reader,
    TooLarge,
    UnreadableImage,
    serving_max_pixels,
)
from .onednn import avoid_batch_of_one
from .pyfunc import pyfunc_loader, with_labels

BATCH_SIZE = 64
BASE64 = re.compile(rb"(?!P[1-6]\s)[A-Za-z0-9+/=\s]+")  # A plain PGM file is such text too.


class Predictor:
    def __init__(self, folder: Path, device: str | None = None) -> None:
        description = json.loads((folder / "model.json").read_bytes())
        self.classes: list[str] = description["classes"]
        self.reader = Reader.of(description["reader"])
        self.graph = load_graph(folder, device)

    def log_probabilities(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.asarray(avoid_batch_of_one(self.graph.serve)(pixels))

    def __call__(self, model_input: pd.DataFrame) -> pd.DataFrame:
        files = list(model_input["image"])
        rows: list[NDArray[np.float64]] = []
        for start in range(0, len(files), BATCH_SIZE):
            pixels = [
                self._read(file, row) for row, file in enumerate(files[start : start + BATCH_SIZE], start)
            ]
            rows.extend(np.exp(self.log_probabilities(np.stack(pixels)), dtype=np.float64))
        return pd.DataFrame(np.reshape(rows, (-1, len(self.classes))), columns=self.classes)

    def _read(self, content: bytes, row: int) -> NDArray[np.uint8]:
        limit = serving_max_pixels()
        try:
            return self.reader.read(_decode_base64(content), limit)
        except TooLarge as error:
            raise TooLarge(
                f"Row {row} holds an image of {error}, past the limit of {limit:,}. "
                f"Scale it down, or set {MAX_PIXELS_VARIABLE} in the environment."
            ) from None
        except PixelRangeMismatch as error:
            raise PixelRangeMismatch(f"Row {row} holds an image unlike those of training: {error}") from None
        except UnreadableImage as error:
            raise UnreadableImage(f"Row {row} holds no readable image: {error}") from None


def _decode_base64(content: bytes) -> bytes:
    """Undo base64, which MLflow's server does for data frames but not for `inputs` and `instances`."""
    if isinstance(content, bytes) and BASE64.fullmatch(content):
        with suppress(binascii.Error):
            return base64.b64decode(content)
    return content


load = Predictor
_load_pyfunc = pyfunc_loader(load, with_labels)
