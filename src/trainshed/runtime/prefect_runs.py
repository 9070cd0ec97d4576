"""What a run does in Prefect besides its tasks: events, links, cancelling, and ending killed runs."""

import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import httpx
import prefect
from prefect import Flow, State, get_run_logger
from prefect.artifacts import create_link_artifact
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import Flow as StoredFlow
from prefect.client.schemas.objects import StateType
from prefect.context import TagsContext
from prefect.events import emit_event
from prefect.exceptions import Abort, PrefectException
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed

from trainshed.addresses import store_served_at
from trainshed.cache.locks import abandoned_markers, run_marker
from trainshed.credentials import redact, without_login
from trainshed.events import cancellable
from trainshed.formatting import markdown_text
from trainshed.gate.records import Health

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun

PROMOTED = "trainshed.model.promoted"
HELD = "trainshed.model.held"
DEGRADED = "trainshed.model.degraded"
FAILED = "trainshed.run.failed"

UNFINISHED = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
HOME_PREFECT_STORE = "Prefect of this home"
MARKER_PREFIX = "trainshed-"
CANCEL_POLL_SECONDS = 2
MODEL_LABEL = "trainshed.model"


def announce_promotion(name: str, version: int, previous: int | None, verdict: str) -> None:
    _announce(PROMOTED, name, version, previous_version=previous, verdict=verdict)


def announce_hold(name: str, version: int, champion: int | None, reasons: list[str]) -> None:
    _announce(HELD, name, version, champion_version=champion, reasons=reasons)


def announce_degradation(name: str, version: int, health: Health) -> None:
    _announce(
        DEGRADED, name, version, **health.model_dump(include={"metric", "score", "reference", "examples"})
    )


def announce_failure(flow: Flow[Any, Any] | StoredFlow, flow_run: FlowRun, state: State[Any]) -> None:
    """Emit the event for a failed run. It is a flow's hook, so a config that reaches no task counts too."""
    recipe = f"{flow.name}/{flow_run.parameters.get('recipe')}"
    emit_event(
        FAILED,
        {"prefect.resource.id": f"prefect.flow-run.{flow_run.id}", "prefect.resource.name": flow_run.name},
        payload={"recipe": recipe, "flow_run_id": str(flow_run.id), "error": redact(state.message or "")},
    )


def prefect_store_name(api: object) -> str:
    """Return the name of a Prefect server's store, under which its run markers are kept."""
    address = without_login(str(api))
    return store_served_at(address) or f"Prefect at {address}"


@contextmanager
def marking_new_runs(store: str) -> Iterator[None]:
    """Put a run marker on the flow runs that start inside the block.

    The marker is a tag, since nothing else is on a run from the moment that Prefect creates it.
    """
    with get_client(sync_client=True) as client:
        end_killed_runs(client, store)
    with run_marker(store, MARKER_PREFIX + uuid.uuid4().hex[:12]) as marker, prefect.tags(marker):
        yield


@contextmanager
def marking_this_run(run: FlowRun) -> Iterator[None]:
    """Put a run marker on a deployment's run, which Prefect created before this process began."""
    marker: AbstractContextManager[object] = nullcontext()
    if run.deployment_id:
        with get_client(sync_client=True) as client:
            store = prefect_store_name(client.api_url)
            end_killed_runs(client, store)
            marker = run_marker(store, f"{run.id}_{run.run_count}", stays_on_error=False)
    # For each tag that a task inherits, Prefect asks its server about a concurrency limit.
    tags = {tag for tag in TagsContext.get().current_tags if not _is_marker(tag)}
    with marker, TagsContext(current_tags=tags):
        yield


def end_killed_runs(client: SyncPrefectClient, store: str) -> None:
    """End the runs whose process was killed. Prefect itself would show them as running for ever."""
    for marker in abandoned_markers(store):
        run_id, _, attempt = marker.partition("_")
        wanted = {"tags": {"all_": [marker]}} if _is_marker(marker) else {"id": {"any_": [run_id]}}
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


class CancelledInPrefect(Abort):
    """The run was cancelled. Prefect's engine lets an Abort through, and leaves the run's state alone."""


@contextmanager
def watching_for_cancel(run: FlowRun) -> Iterator[None]:
    """Poll Prefect in a thread, and interrupt the block if someone cancels the run there."""
    cancelled, finished = threading.Event(), threading.Event()

    def watch(client: SyncPrefectClient) -> None:
        with client:
            while not cancelled.is_set() and not finished.wait(CANCEL_POLL_SECONDS):
                with suppress(httpx.HTTPError, PrefectException):  # Training needs no Prefect server.
                    if client.read_flow_run(run.id).state_type in (StateType.CANCELLING, StateType.CANCELLED):
                        client.set_flow_run_state(run.id, Cancelled(), force=True)
                        cancelled.set()

    def raise_if_cancelled() -> None:
        if cancelled.is_set():
            raise _Stop

    if not run.deployment_id:
        own_client = get_client(sync_client=True, httpx_settings={})  # With no settings, it is the flow's.
        threading.Thread(target=watch, args=(own_client,), daemon=True).start()
    try:
        with cancellable(raise_if_cancelled):
            yield
    except _Stop:
        raise CancelledInPrefect from None
    finally:
        finished.set()


def link_runs(run: "TrackedRun") -> None:
    """Link the MLflow run and the Prefect flow run to each other."""
    page = f"{without_login(str(get_current_settings().ui_url))}/runs/flow-run/{flow_run.id}"
    run.set_tags({"prefect.flow_run_id": str(flow_run.id), "prefect.flow_run_name": str(flow_run.name)})
    name = markdown_text(str(flow_run.name)).replace("]", r"\]")  # Whoever starts a run may name it.
    run.describe(f"[{name}]({page})", heading="Prefect flow run")
    create_link_artifact(run.url, "Open in MLflow", key="mlflow-run", description="Curves, images and model")
    get_run_logger().info("MLflow run: %s", run.url)


def label_with_model(description: str) -> None:
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(flow_run.id, {MODEL_LABEL: description})


def _announce(event: str, name: str, version: int, **more: Any) -> None:
    emit_event(
        event,
        {"prefect.resource.id": f"trainshed.model.{name}", "prefect.resource.name": name},
        payload={"name": name, "version": version, **more},
    )


def _is_marker(tag: str) -> bool:
    return re.fullmatch(rf"{MARKER_PREFIX}[0-9a-f]{{12}}", tag) is not None


class _Stop(BaseException):
    """Interrupts a cancelled run. Unlike an Abort, it ends the task that it passes through."""
