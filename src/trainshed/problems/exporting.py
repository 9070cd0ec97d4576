"""Converts a registered model's network to ONNX for `trainshed export`, and compares the two."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trainshed.errors import InputError, RunError
from trainshed.problems.registered import RegisteredModel, predict_batch
from trainshed.problems.scorer import Scoring
from trainshed.problems.tracebacks import running_user_code
from trainshed.records import Dataset

MAX_EXAMPLES = 64
TOLERANCE = 1e-3  # Of a probability.
MAX_TIES = 0.05  # The fraction of labels or answers that may differ, where their probabilities agree.
LEFT_OUT = ("graph", "*.pt2", "*.safetensors", "*.safetensors.index.json", "examples.json")


def convert(folder: Path, examples: Dataset | list[dict[str, Any]], out: Path) -> tuple[Any, pd.DataFrame]:
    """On a worker, write the model's data to `out`, with ONNX. Return raw examples and its answers."""
    model = RegisteredModel(folder)
    with running_user_code(traced=False):
        if isinstance(examples, Dataset):
            rows = np.arange(examples.sizes["test"])[:: examples.sizes["test"] // MAX_EXAMPLES or 1]
            inputs = model.hooks.load("Scorer")(Scoring(examples, "test")).inputs(rows[:MAX_EXAMPLES])
        else:
            tried = zip(examples, predict_batch(folder, examples) if examples else [], strict=True)
            inputs = pd.DataFrame([row for row, answer in tried if "error" not in answer], dtype=object)
            if inputs.empty:
                raise InputError(
                    "--examples has nothing that the model answers. `trainshed predict` says why."
                )
        answers = model.load().predict(inputs)
    shutil.copytree(model.data, out, ignore=shutil.ignore_patterns(*LEFT_OUT))
    model.hooks.load("to_onnx")(model.data, out)
    return inputs, answers


def largest_difference(expected: pd.DataFrame, found: pd.DataFrame) -> float:
    """Return how far two models' probabilities are apart. Raise unless that is only rounding."""
    column = "probabilities" if "probabilities" in expected else "score"
    difference = float(np.abs(np.subtract(expected[column].tolist(), found[column].tolist())).max())
    unequal = int((expected.iloc[:, 0].to_numpy() != found.iloc[:, 0].to_numpy()).sum())
    if not difference <= TOLERANCE or unequal > max(MAX_TIES * len(expected), 1):
        raise RunError(
            f"In ONNX Runtime, {unequal} of {len(expected)} examples get another {expected.columns[0]}, and "
            f"probabilities differ by up to {difference:.2g}. So nothing was written."
        )
    return difference
