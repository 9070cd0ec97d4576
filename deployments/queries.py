"""Queries to Prefect's API about trainshed's deployments and their runs."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TypeVar
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowFilter, FlowFilterName, FlowRunFilter, FlowRunFilterEndTime
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.settings import PREFECT_API_URL, temporary_settings

from trainshed.config.folders import FLOWS
from trainshed.credentials import redact
from trainshed.runtime.prefect_runs import MODEL_LABEL

OUR_FLOWS = FlowFilter(name=FlowFilterName(any_=list(FLOWS)))
Item = TypeVar("Item", FlowRun, DeploymentResponse)


def client_for(api: str) -> SyncPrefectClient:
    with temporary_settings({PREFECT_API_URL: api}):
        return get_client(sync_client=True)


def stored_deployments(client: SyncPrefectClient) -> dict[str, DeploymentResponse]:
    """Return our deployments by recipe. A shared server may hold other people's under our flows' names."""
    flows = {flow.id: flow.name for flow in client.read_flows(flow_filter=OUR_FLOWS)}
    return {
        f"{flows[each.flow_id]}/{each.name}": each
        for each in _read_all_pages(
            lambda offset: client.read_deployments(flow_filter=OUR_FLOWS, offset=offset)
        )
        if each.flow_id in flows and (each.entrypoint or "").startswith("trainshed.")
    }


def on_work_pools(client: SyncPrefectClient) -> list[str]:
    """Return the recipes that are deployed to a work pool."""
    return sorted(recipe for recipe, each in stored_deployments(client).items() if each.work_pool_name)


def are_served(client: SyncPrefectClient, recipes: list[str], since: datetime) -> bool:
    """Return whether this runner, and not that of an earlier `up`, has polled for all these recipes."""
    try:
        polled = (client.read_deployment_by_name(recipe).last_polled for recipe in recipes)
        return all(moment and moment >= since for moment in polled)
    except ObjectNotFound:
        return False


def runs_of(
    client: SyncPrefectClient, deployment_id: UUID, states: list[StateType], due_by: datetime | None = None
) -> list[FlowRun]:
    """Return the deployment's runs in these states, the latest first."""
    wanted = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": [deployment_id]},
            "state": {"type": {"any_": states}},
            "expected_start_time": {"before_": due_by},
        }
    )
    order = FlowRunSort.EXPECTED_START_TIME_DESC
    return _read_all_pages(
        lambda offset: client.read_flow_runs(flow_run_filter=wanted, sort=order, offset=offset)
    )


def runs_ended_after(client: SyncPrefectClient, moment: datetime) -> list[FlowRun]:
    later = FlowRunFilterEndTime(after_=moment + timedelta(microseconds=1))  # The filter is inclusive.
    try:
        return client.read_flow_runs(flow_filter=OUR_FLOWS, flow_run_filter=FlowRunFilter(end_time=later))
    except httpx.HTTPError:  # A busy server is no reason to stop; the next poll gets these runs.
        return []


def describe_run(run: FlowRun) -> str:
    cause = run.state.message if run.state and not run.state.is_completed() else run.labels.get(MODEL_LABEL)
    return redact(f"{run.parameters.get('recipe')} ({run.name}): {run.state_name}. {cause or ''}".strip())


def _read_all_pages(read_from: Callable[[int], list[Item]]) -> list[Item]:
    found: list[Item] = []
    while page := read_from(len(found)):
        found += page
    return list({each.id: each for each in found}.values())  # One that arrives meanwhile shifts the pages.
