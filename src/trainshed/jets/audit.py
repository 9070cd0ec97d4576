"""Finds the jets whose labels are probably wrong."""

from pathlib import Path

import numpy as np

from trainshed.classification.audit import audit_labels
from trainshed.engines.shares import in_batches
from trainshed.jets.arrays import Jets
from trainshed.jets.scores import BATCH_SIZE
from trainshed.problems import Audit
from trainshed.records import Dataset, Split
from trainshed.served import Served


def audit(model: Path, dataset: Dataset, features: None, sheet: Path) -> Audit:
    predictor = Served(model).load()

    def predict(split: Split) -> np.ndarray:
        jets = Jets(dataset, split)
        batches = in_batches(np.arange(len(jets.labels)), BATCH_SIZE)
        return np.concatenate([predictor.log_probabilities(*jets.take(rows)) for rows in batches])

    return audit_labels(dataset, predict)[0]
