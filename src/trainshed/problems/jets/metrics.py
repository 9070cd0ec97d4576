"""A jet tagger's own metric: the background rejection at a signal efficiency of 50%."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.problems.classification.metrics import Predictions, Roc
from trainshed.problems.interface import Metric

SIGNAL_EFFICIENCY = 0.5


def rejection(targets: pd.Series, probabilities: pd.DataFrame, sample_weight: NDArray[np.float64]) -> float:
    logs = np.log(probabilities.to_numpy()).astype(np.float32)
    return mean_rejection(
        Predictions(probabilities.columns.get_indexer(targets), logs).roc_curves(sample_weight)
    )


def mean_rejection(curves: dict[int, Roc]) -> float:
    rejections = [curve.rejection(SIGNAL_EFFICIENCY) for curve in curves.values()]
    return float(np.mean(rejections)) if rejections else math.nan


METRICS = {"rejection_at_50": Metric(rejection, greater_is_better=True)}
