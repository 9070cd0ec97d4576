"""The flows as deployments run them. Stored deployments hold these names, so they must stay."""

from typing import Any

from prefect import Flow

from trainshed.deployments.backlog import label_with_home, watch_backlog
from trainshed.flows import FLOWS
from trainshed.runtime.flow import prefect_flow
from trainshed.runtime.secrets import hide_in_logs
from trainshed.workers.startup import tune_python_gc


def _deployed(name: str) -> Flow[..., Any]:
    tune_python_gc()
    hide_in_logs()  # Prefect logs a run's address before the flow begins.
    return prefect_flow(name, FLOWS[name]).with_options(on_running=[label_with_home, watch_backlog])


train = _deployed("train")
benchmark = _deployed("benchmark")
search = _deployed("search")
finetune = _deployed("finetune")
