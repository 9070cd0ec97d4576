"""The registered image generator: labels and seeds in, PNG files out."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .graph import load_graph
from .noise import checked_seed, initial_noise
from .onednn import avoid_batch_of_one
from .pixels import as_png
from .pyfunc import pyfunc_loader

BATCH_SIZE = 32


class Predictor:
    def __init__(self, folder: Path, guidance: float = 1, steps: int = 16) -> None:
        self.description = json.loads((folder / "model.json").read_bytes())
        self.classes: list[str] = self.description["classes"]
        self.guidance, self.steps = guidance, steps
        self.graph = load_graph(folder)

    def velocity(
        self, noisy: NDArray[np.float32], times: NDArray[np.float32], labels: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """Predict the flow's velocity. The label after the last class means unconditional."""
        return np.asarray(avoid_batch_of_one(self.graph.serve)(noisy, times, labels))

    def sample(self, labels: NDArray[np.int64], seeds: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Generate an image for each label and seed, by Euler steps with classifier-free guidance."""
        images = initial_noise(seeds, self.description["shape"])
        for step in range(self.steps):
            times = np.full(len(labels), step / self.steps, np.float32)
            velocity = self.velocity(images, times, labels)
            if self.guidance != 1:
                unconditional = self.velocity(images, times, np.full_like(labels, len(self.classes)))
                velocity = unconditional + self.guidance * (velocity - unconditional)
            images += velocity / self.steps
        return np.asarray(np.rint((images.clip(-1, 1) + 1) * 127.5), np.uint8)

    def __call__(self, model_input: pd.DataFrame) -> pd.DataFrame:
        labels = np.array([self._class_index(*each) for each in enumerate(model_input["label"])], np.int64)
        seeds = np.array([checked_seed(*each) for each in enumerate(model_input["seed"])], np.int64)
        files: list[bytes] = []
        for start in range(0, len(labels), BATCH_SIZE):
            batch = slice(start, start + BATCH_SIZE)
            files.extend(map(as_png, self.sample(labels[batch], seeds[batch])))
        return pd.DataFrame({"image": files})

    def _class_index(self, row: int, label: Any) -> int:
        if isinstance(label, float) and label.is_integer() and str(label) not in self.classes:
            label = int(label)  # pandas readily turns 3 into 3.0.
        if str(label) not in self.classes:
            known = ", ".join(self.classes[:20]) + (", ..." if len(self.classes) > 20 else "")
            raise ValueError(f"Row {row} asks for {str(label)!r:.80}, and the classes are: {known}.")
        return self.classes.index(str(label))


load = Predictor
_load_pyfunc = pyfunc_loader(load)
