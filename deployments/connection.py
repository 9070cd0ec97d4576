"""Gives a run its Prefect API: the user's own, a running `trainshed up`, or one embedded for the run."""

import logging
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
from prefect.client.orchestration import get_client
from prefect.context import FlowRunContext, SettingsContext, TaskRunContext, get_settings_context
from prefect.events.worker import EventsWorker
from prefect.logging.configuration import ensure_logging_setup
from prefect.logging.handlers import APILogWorker, PrefectConsoleHandler
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_UI_URL,
    get_current_settings,
    temporary_settings,
)

from trainshed.addresses import PREFECT_PORT, loopback_url, running_services
from trainshed.cache.home import explaining_a_full_disk, home
from trainshed.credentials import redact
from trainshed.deployments.servers import bind, prefect_server
from trainshed.errors import InputError, Outage, RunError
from trainshed.runtime.prefect_runs import (
    HOME_PREFECT_STORE,
    CancelledInPrefect,
    marking_new_runs,
    prefect_store_name,
)

SECONDS_TO_ANSWER = 10
CLOUD_WORKSPACE = re.compile(r"/accounts/[^/]+/workspaces/")  # Under any host: a private link has its own.


@contextmanager
def prefect_api(meanwhile: Callable[[], object]) -> Iterator[None]:
    """Point Prefect at an API inside the block. `meanwhile` is called while an embedded server starts."""
    with explaining_a_full_disk(home()), ExitStack() as stack:
        stack.enter_context(_console_silenced())
        if own := get_current_settings().api.url:
            check_api(own)
            place = prefect_store_name(own)
            stack.enter_context(_copy_of_settings())  # A run may change the settings, so it gets a copy.
        elif caller := FlowRunContext.get() or TaskRunContext.get():
            # The caller's flow has started Prefect's temporary server, and its subflow must be there too.
            api = str(caller.client.api_url)
            place = prefect_store_name(api)
            stack.enter_context(temporary_settings({PREFECT_API_URL: api}))
        elif services := running_services():
            api, place = services.prefect_api, prefect_store_name(services.prefect_api)
            stack.enter_context(
                temporary_settings({PREFECT_API_URL: api, PREFECT_UI_URL: api.removesuffix("/api")})
            )
        else:
            api, _ = stack.enter_context(prefect_server(bind(0), "embedded", meanwhile))
            place = HOME_PREFECT_STORE
            # It shares its database with `trainshed up`, so that is where links to this run will work.
            stack.enter_context(
                temporary_settings({PREFECT_API_URL: api, PREFECT_UI_URL: loopback_url(PREFECT_PORT)})
            )
        stack.enter_context(_explaining_errors(str(get_current_settings().api.url)))
        stack.enter_context(marking_new_runs(place))
        stack.callback(_flush_queues)
        yield


def check_api(url: str) -> None:
    """Raise `InputError` if Prefect does not answer at the URL, or refuses the login."""
    once = _copy_of_settings()
    once.settings.client.max_retries = 0  # Prefect's own retries take six minutes.
    once.settings.api.request_timeout = SECONDS_TO_ANSWER
    with once, get_client(sync_client=True) as client:
        try:
            client.hello()  # Unlike the health check, it needs the login.
        except httpx.HTTPError as error:
            if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
                raise InputError(
                    f"Prefect at {redact(url)} refuses the login, or got none. {_how_to_log_in(url)}"
                ) from None
            raise InputError(
                f"Prefect does not answer at {redact(url)}. "
                "Start it (`trainshed up`), or unset PREFECT_API_URL."
            ) from None


def _copy_of_settings() -> SettingsContext:
    """Prefect's `temporary_settings` would read all its files and variables again."""
    current = get_settings_context()
    return SettingsContext(profile=current.profile, settings=current.settings.model_copy(deep=True))


def _is_reachable(api: str) -> bool:
    try:
        check_api(api)
    except InputError:
        return False
    return True


def _how_to_log_in(url: str) -> str:
    settings = get_current_settings()
    if not CLOUD_WORKSPACE.search(url) and not url.startswith(settings.cloud.api_url):
        return "Set PREFECT_API_AUTH_STRING to its USER:PASSWORD."
    advice = "Set PREFECT_API_KEY to a valid key for this Prefect Cloud workspace"
    if settings.api.auth_string:
        return f"{advice}, and unset PREFECT_API_AUTH_STRING, which Prefect sends in its place."
    return f"{advice}, or run `prefect cloud login`."


@contextmanager
def _explaining_errors(api: str) -> Iterator[None]:
    try:
        yield
    except CancelledInPrefect:
        raise RunError("Cancelled in Prefect. The same command goes on from the last checkpoint.") from None
    except httpx.HTTPStatusError as error:
        if error.response.status_code == httpx.codes.UNAUTHORIZED:
            check_api(api)  # A key may expire during a run. This says which setting holds it.
        raise
    except httpx.TransportError:
        if _is_reachable(api):
            raise
        raise Outage(
            f"Prefect at {redact(api)} has stopped answering, so this run's end is not recorded there. "
            "Finished tasks are in the cache, and the same command goes on from them."
        ) from None


def _flush_queues() -> None:
    """Send the queued task runs and logs, which would otherwise outlast an embedded server."""
    if not _is_reachable(str(get_current_settings().api.url)):
        return
    # They run on another thread, because in a notebook's event loop these calls return without waiting.
    with ThreadPoolExecutor(1) as thread:
        for queue in (APILogWorker, EventsWorker):
            thread.submit(queue.drain_all, timeout=60).result()


@contextmanager
def _console_silenced() -> Iterator[None]:
    """Keep Prefect's log to its UI. On the terminal it would repeat every line, and add tracebacks."""

    def not_prefects(record: logging.LogRecord) -> bool:
        return not record.name.startswith("prefect")

    ensure_logging_setup()
    for queues in ("APILogWorker", "EventsWorker", "prefect._internal.concurrency"):
        logging.getLogger(queues).addFilter(_is_not_queue_noise)
    consoles = [
        handler for handler in logging.getLogger().handlers if isinstance(handler, PrefectConsoleHandler)
    ]
    for console in consoles:
        console.addFilter(not_prefects)
    try:
        yield
    finally:
        for console in consoles:
            console.removeFilter(not_prefects)


def _is_not_queue_noise(record: logging.LogRecord) -> bool:
    """Filter out the log lines that a queue repeats for each item."""
    return not re.search("Still processing items|failed to process item", record.getMessage())
