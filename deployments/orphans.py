"""Ends the runs that died with a `trainshed up`. Each would hold its deployment's only slot."""

import socket
from typing import Any

from prefect import Flow, State
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.objects import StateType
from prefect.states import Cancelled, Crashed

from trainshed.deployments.backlog import mark_as_waiting
from trainshed.deployments.queries import runs_of, stored_deployments
from trainshed.flows.catalog import FLOWS
from trainshed.store.home import home
from trainshed.tasks.announcing import announce_failure

HOME_LABEL = "trainshed.home"
UNFINISHED = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]


def label_with_home(flow: Flow[Any, Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A flow's hook. On a shared server, this is how a later `up` knows the run as its own."""
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(flow_run.id, {HOME_LABEL: _this_home()})


def end_orphans(client: SyncPrefectClient, is_shared: bool) -> None:
    """Call before the runner starts: a home has one `up` at a time, so none of its runs can be alive."""
    for recipe, deployment in stored_deployments(client).items():
        for run in runs_of(client, deployment.id, UNFINISHED):
            if run.work_pool_name or (is_shared and run.labels.get(HOME_LABEL) != _this_home()):
                continue
            if run.state_type == StateType.PENDING:  # It never began, so it is still owed.
                mark_as_waiting(client, run)
            elif run.state_type == StateType.CANCELLING:
                client.set_flow_run_state(run.id, Cancelled(), force=True)
            else:
                crashed: State[Any] = Crashed(
                    message="It died with `trainshed up`. The next run goes on from its checkpoint."
                )
                client.set_flow_run_state(run.id, crashed, force=True)
                announce_failure(FLOWS[recipe.partition("/")[0]], run, crashed)


def _this_home() -> str:
    return f"{socket.gethostname()}:{home()}"
