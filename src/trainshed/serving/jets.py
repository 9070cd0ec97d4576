"""The registered jet tagger: raw particles in, labels and probabilities out."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .graph import load_graph
from .particles import BadJet, Counts, Reader
from .pyfunc import pyfunc_loader, with_labels

BATCH_SIZE = 1024


class Predictor:
    def __init__(self, folder: Path) -> None:
        description = json.loads((folder / "model.json").read_bytes())
        self.classes: list[str] = description["classes"]
        self.reader = Reader(**description["reader"])
        self.graph = load_graph(folder)

    def log_probabilities(self, features: NDArray[np.float32], counts: Counts) -> NDArray[np.float32]:
        return np.asarray(self.graph.serve(features, counts))

    def __call__(self, model_input: Any) -> pd.DataFrame:
        """Classify an array of jets, a list of jets of any lengths, or a frame with a column of them."""
        jets = list(model_input.iloc[:, 0] if isinstance(model_input, pd.DataFrame) else model_input)
        rows: list[NDArray[np.float64]] = []
        for start in range(0, len(jets), BATCH_SIZE):
            try:
                features, counts = self.reader.preprocess(jets[start : start + BATCH_SIZE])
            except BadJet as error:
                raise BadJet(start + error.row, error.cause) from None
            rows.extend(np.exp(self.log_probabilities(features, counts), dtype=np.float64))
        return pd.DataFrame(np.reshape(rows, (-1, len(self.classes))), columns=self.classes)


load = Predictor
_load_pyfunc = pyfunc_loader(load, with_labels)
