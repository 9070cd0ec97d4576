"""A frozen backbone's linear head as plain arrays, with which test images are scored from their features."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from trainshed.cache.atomic import read_json
from trainshed.data.prepared import FEATURES
from trainshed.engines.run import Run

HEAD = "head.npz"  # Beside a model's graph. The served model does not read it.


def save_head(run: Run, logits_of: Callable[[np.ndarray], Any]) -> None:
    """Save the linear function `logits_of`, which is known by what it makes of zero and of each feature."""
    [width] = run.dataset.example_shape
    logits = np.asarray(logits_of(np.eye(width + 1, width, -1, np.float32)), np.float64)
    features_id = read_json(run.dataset.folder / FEATURES)["id"]
    np.savez(run.model_dir / HEAD, weights=logits[1:] - logits[0], bias=logits[0], features=features_id)


def load_head(model_dir: Path) -> dict[str, Any]:
    """Return the head's arrays, or none for a model that has no frozen backbone."""
    if not (model_dir / HEAD).exists():
        return {}
    with np.load(model_dir / HEAD) as stored:
        return dict(stored)
