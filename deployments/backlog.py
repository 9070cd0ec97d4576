"""Keeps a deployment's backlog to one run for each schedule, and lets manual runs go first.

Prefect's concurrency limit keeps runs from overlapping, but it would work off every missed run in turn, or
else drop the manual ones too.
"""

import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import httpx
from prefect import Flow, State
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.objects import DeploymentSchedule, StateType
from prefect.exceptions import ObjectNotFound
from prefect.states import AwaitingConcurrencySlot, Cancelled

from trainshed.cache.home import home
from trainshed.deployments.queries import runs_of, stored_deployments
from trainshed.runtime.prefect_runs import (
    HOME_PREFECT_STORE,
    UNFINISHED,
    end_killed_run,
    end_killed_runs,
    prefect_store_name,
)

WATCH_SECONDS = 10
HEAD_START = timedelta(minutes=1)  # Longer than a waiting run takes to ask for the slot again.
HOME_LABEL = "trainshed.home"


def keep_one_for_each_schedule(
    client: SyncPrefectClient,
    deployment_id: UUID,
    schedules: Sequence[DeploymentSchedule],
    starting: FlowRun | None = None,
) -> list[tuple[FlowRun, DeploymentSchedule]]:
    """Skip every due run except each active schedule's latest, and return those that are kept.

    A run that is `starting` sees all that has changed so far, so it replaces the others of its schedule.
    """
    active = {schedule.id: schedule for schedule in schedules if schedule.active}
    kept = {_schedule_of(starting): starting} if starting else {}
    for run in _due_runs(client, deployment_id):
        schedule_id = _schedule_of(run)
        if schedule_id is None or run.run_count:  # One that has run before is someone's retry.
            continue
        if schedule_id not in active:
            _skip(client, run, "Its schedule was paused or removed.")
        elif schedule_id in kept:
            _skip(client, run, f"The run {kept[schedule_id].name} takes its place.")
        else:
            kept[schedule_id] = run
    return [(run, active[key]) for key, run in kept.items() if key and run is not starting]


def let_manual_runs_go_first(client: SyncPrefectClient, deployment_id: UUID) -> None:
    """Delay the scheduled runs while a manual one is due.

    Prefect gives a free slot to whichever run asks first, so a busy schedule could keep manual runs out.
    """
    due = _due_runs(client, deployment_id)
    if not all(map(_schedule_of, due)):
        for run in filter(_schedule_of, due):
            mark_as_waiting(client, run, HEAD_START)


def mark_as_waiting(client: SyncPrefectClient, run: FlowRun, at_least: timedelta = timedelta()) -> None:
    waiting: State[Any] = AwaitingConcurrencySlot(scheduled_time=datetime.now(UTC) + at_least)
    client.set_flow_run_state(run.id, waiting, force=True)


def watch_backlog(flow: Flow[Any, Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Trim the backlog during a run. It is a flow's hook, as a work pool has no other process of ours."""
    deployment_id = flow_run.deployment_id
    if deployment_id is None:
        return

    def trim(starting: FlowRun | None = None) -> None:
        # A busy server is no reason to stop; the next round gets these runs.
        with suppress(httpx.HTTPError, ObjectNotFound), get_client(sync_client=True) as client:
            schedules = client.read_deployment_schedules(deployment_id)
            keep_one_for_each_schedule(client, deployment_id, schedules, starting)
            let_manual_runs_go_first(client, deployment_id)

    def watch() -> None:
        while True:  # The process ends with its one run.
            time.sleep(WATCH_SECONDS)
            trim()

    trim(starting=flow_run)
    threading.Thread(target=watch, daemon=True).start()


def label_with_home(flow: Flow[Any, Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Label the run with this home, so that a later `up` on a shared server knows it. It is a flow's hook."""
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(flow_run.id, {HOME_LABEL: _this_home()})


def end_orphaned_runs(client: SyncPrefectClient, is_shared: bool) -> None:
    """End the runs that a killed `up` left unfinished, and requeue those that never began.

    Call this before the runner starts: a home has one `up` at a time, so none of its runs can be alive.
    """
    for deployment in stored_deployments(client).values():
        for run in runs_of(client, deployment.id, UNFINISHED):
            if run.work_pool_name or (is_shared and run.labels.get(HOME_LABEL) != _this_home()):
                continue
            if run.state_type == StateType.PENDING:  # It never began, so it is still owed.
                mark_as_waiting(client, run)
            else:
                end_killed_run(client, run)
    end_killed_runs(client, prefect_store_name(client.api_url) if is_shared else HOME_PREFECT_STORE)


def _due_runs(client: SyncPrefectClient, deployment_id: UUID) -> list[FlowRun]:
    return runs_of(client, deployment_id, [StateType.SCHEDULED], due_by=datetime.now(UTC))


def _schedule_of(run: FlowRun) -> UUID | None:
    return run.created_by.id if run.auto_scheduled and run.created_by else None


def _skip(client: SyncPrefectClient, run: FlowRun, reason: str) -> None:
    with suppress(ObjectNotFound):  # Prefect deletes planned runs when a schedule changes.
        client.set_flow_run_state(run.id, Cancelled(name="Skipped", message=reason))


def _this_home() -> str:
    return f"{socket.gethostname()}:{home()}"
