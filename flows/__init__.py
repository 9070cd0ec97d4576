"""The flows: plain functions that call tasks, so that a dry run needs no Prefect.

trials.py runs the trials of the search flow.
"""

from collections.abc import Callable
from typing import Any

from trainshed.flows.benchmark import benchmark_flow
from trainshed.flows.search import search_flow
from trainshed.flows.train import train_flow

# A recipe's name begins with its flow's, as in train/mnist.
FLOWS: dict[str, Callable[[Any], None]] = {
    "train": train_flow,
    "benchmark": benchmark_flow,
    "search": search_flow,
    "finetune": train_flow,
}
