"""Prefect's cancel, for a run from the command line or Python. A deployment's runner sees to its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.objects import StateType
from prefect.exceptions import Abort, PrefectException
from prefect.states import Cancelled

from trainshed.events import interruptible

SECONDS_BETWEEN_LOOKS = 2


class CancelledInPrefect(Abort):
    """Prefect's engine lets an Abort out, and leaves the run's state as it is."""


class _Stop(BaseException):
    """Unlike an Abort, it ends the task that it passes through."""


@contextmanager
def obeying_a_cancel(run: FlowRun) -> Iterator[None]:
    cancelled, over = threading.Event(), threading.Event()

    def watch(client: SyncPrefectClient) -> None:
        with client:
            while not cancelled.is_set() and not over.wait(SECONDS_BETWEEN_LOOKS):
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
        with interruptible(raise_if_cancelled):
            yield
    except _Stop:
        raise CancelledInPrefect from None
    finally:
        over.set()
