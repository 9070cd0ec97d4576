"""What `trainshed up` asks Prefect's API."""

from datetime import datetime, timedelta

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowFilter, FlowFilterName, FlowRunFilter, FlowRunFilterEndTime
from prefect.exceptions import ObjectNotFound
from prefect.settings import PREFECT_API_URL, temporary_settings

from trainshed.config.folders import FLOWS
from trainshed.sources.locations import redact


def client_of(api: str) -> SyncPrefectClient:
    with temporary_settings({PREFECT_API_URL: api}):
        return get_client(sync_client=True)


def are_served(client: SyncPrefectClient, recipes: list[str], since: datetime) -> bool:
    """Whether this runner, and not one of an earlier `up`, has asked for work."""
    try:
        polled = [client.read_deployment_by_name(recipe).last_polled for recipe in recipes]
    except ObjectNotFound:
        return False
    return all(moment and moment >= since for moment in polled)


def runs_ended_after(client: SyncPrefectClient, moment: datetime) -> list[FlowRun]:
    later = FlowRunFilterEndTime(after_=moment + timedelta(microseconds=1))  # The filter is inclusive.
    ours = FlowFilter(name=FlowFilterName(any_=list(FLOWS)))
    try:
        return client.read_flow_runs(flow_filter=ours, flow_run_filter=FlowRunFilter(end_time=later))
    except httpx.HTTPError:  # A busy server is no reason to stop; the next poll gets these runs.
        return []


def describe_run(run: FlowRun) -> str:
    cause = run.state.message if run.state and not run.state.is_completed() else None
    return redact(f"{run.parameters.get('recipe')} ({run.name}): {run.state_name}. {cause or ''}".strip())
