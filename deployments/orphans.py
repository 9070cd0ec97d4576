"""Ends the runs that died with a `trainshed up`. Each would hold its deployment's only slot."""

import socket
from typing import Any

from prefect import Flow, State
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.objects import StateType

from trainshed.deployments.backlog import mark_as_waiting
from trainshed.deployments.queries import runs_of, stored_deployments
from trainshed.store.home import home
from trainshed.tasks.orphans import OWN_SERVER, UNFINISHED, end_killed_run, end_killed_runs, place_of

HOME_LABEL = "trainshed.home"


def label_with_home(flow: Flow[Any, Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A flow's hook. On a shared server, this is how a later `up` knows the run as its own."""
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(flow_run.id, {HOME_LABEL: _this_home()})


def end_orphans(client: SyncPrefectClient, is_shared: bool) -> None:
    """Call before the runner starts: a home has one `up` at a time, so none of its runs can be alive."""
    for deployment in stored_deployments(client).values():
        for run in runs_of(client, deployment.id, UNFINISHED):
            if run.work_pool_name or (is_shared and run.labels.get(HOME_LABEL) != _this_home()):
                continue
            if run.state_type == StateType.PENDING:  # It never began, so it is still owed.
                mark_as_waiting(client, run)
            else:
                end_killed_run(client, run)
    end_killed_runs(client, place_of(client.api_url) if is_shared else OWN_SERVER)


def _this_home() -> str:
    return f"{socket.gethostname()}:{home()}"
