"""Ends the Prefect runs whose process was killed. Prefect itself would show them as running for ever."""

import re
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import prefect
from prefect import State
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import StateType
from prefect.context import TagsContext
from prefect.states import Cancelled, Crashed

from trainshed.sources.credentials import without_login
from trainshed.store.addresses import place_behind
from trainshed.store.marks import abandoned, marked
from trainshed.tasks.announcing import announce_failure

UNFINISHED = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
OWN_SERVER = "Prefect of this home"
TAG = "trainshed-"


def place_of(api: object) -> str:
    address = without_login(str(api))
    return place_behind(address) or f"Prefect at {address}"


@contextmanager
def marking_new_runs(place: str) -> Iterator[None]:
    """With a tag, since nothing else is on a run from the moment that Prefect makes it."""
    with get_client(sync_client=True) as client:
        end_killed_runs(client, place)
    with marked(place, TAG + uuid.uuid4().hex[:12]) as mark, prefect.tags(mark):
        yield


@contextmanager
def marking_this_run(run: FlowRun) -> Iterator[None]:
    """For a deployment's run, which was made before its process."""
    mark: AbstractContextManager[object] = nullcontext()
    if run.deployment_id:
        with get_client(sync_client=True) as client:
            place = place_of(client.api_url)
            end_killed_runs(client, place)
            mark = marked(place, f"{run.id}_{run.run_count}", stays_on_error=False)
    # For each tag that a task inherits, Prefect asks its server about a concurrency limit.
    with mark, TagsContext(current_tags={tag for tag in TagsContext.get().current_tags if not _is_mark(tag)}):
        yield


def end_killed_runs(client: SyncPrefectClient, place: str) -> None:
    for mark in abandoned(place):
        run_id, _, attempt = mark.partition("_")
        wanted = {"tags": {"all_": [mark]}} if _is_mark(mark) else {"id": {"any_": [run_id]}}
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(wanted)):
            if attempt in ("", str(run.run_count)):  # Else someone has retried it since.
                end_killed_run(client, run)


def end_killed_run(client: SyncPrefectClient, run: FlowRun) -> None:
    crashed: State[Any] = Crashed(message="Its process was killed. The next run goes on from its checkpoint.")
    unfinished = {"flow_run_id": {"any_": [run.id]}, "state": {"type": {"any_": UNFINISHED}}}
    for task in client.read_task_runs(task_run_filter=TaskRunFilter.model_validate(unfinished)):
        client.set_task_run_state(task.id, crashed, force=True)
    if run.state_type == StateType.CANCELLING:
        client.set_flow_run_state(run.id, Cancelled(), force=True)
    elif run.state_type in UNFINISHED:
        client.set_flow_run_state(run.id, crashed, force=True)
        announce_failure(client.read_flow(run.flow_id), run, crashed)


def _is_mark(tag: str) -> bool:
    return re.fullmatch(rf"{TAG}[0-9a-f]{{12}}", tag) is not None
