"""Each flow, under the name that its recipes begin with.

They are plain functions, so that `--dry-run` can go through one with no Prefect. See `definition.py`.
"""

from trainshed.flows.benchmark import benchmark_flow
from trainshed.flows.finetune import finetune_flow
from trainshed.flows.search import search_flow
from trainshed.flows.train import train_flow

FLOWS = {"train": train_flow, "benchmark": benchmark_flow, "search": search_flow, "finetune": finetune_flow}
