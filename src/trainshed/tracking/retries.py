"""Retries MLflow's calls through an outage, and keeps Ctrl-C and SIGTERM out of them.

A signal that lands inside a write leaves SQLite locked, and the run could then not be marked as killed.
Python raises signals in the main thread only, so each call is made in another.
"""

import contextvars
import functools
import itertools
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import requests
from mlflow import MlflowClient
from mlflow.entities import Metric
from mlflow.exceptions import MlflowException

from trainshed.errors import InputError, Outage
from trainshed.events import Note, check_cancelled, emit

WAIT_VARIABLE = "TRAINSHED_MLFLOW_WAIT_SECONDS"
SECONDS_BETWEEN_TRIES = 2
FAIL_FAST_SECONDS = 4
SECONDS_BEFORE_A_NOTE = 20
CONNECTION_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.RetryError,  # As for a proxy's 502.
)


class Retrier:
    """Wraps a client, and retries each of its calls. Messages call its store `name`."""

    def __init__(self, client: object, name: str) -> None:
        self._client, self._name = client, name
        self._seconds = _seconds_to_wait()
        self._fails_fast = self._has_given_up = False

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._client, name)
        return functools.partial(self._call, member) if callable(member) else member

    def fail_fast(self) -> None:
        """Stop retrying, for a run that is shutting down. After one slow call, all others fail at once."""
        self._fails_fast = True

    def _call(self, method: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        started = time.monotonic()
        for failures in itertools.count():
            if self._has_given_up:
                break
            future = call_in_thread(functools.partial(method, *arguments, **options))
            if not self._wait_for(future, SECONDS_BEFORE_A_NOTE) and not self._fails_fast:
                emit(Note(f"waiting for {self._name}"))  # A frozen server, or a long upload.
                self._wait_for(future, math.inf)
            if future.done() and not _is_outage(future.exception()):
                return future.result()
            self._has_given_up = self._fails_fast
            if self._fails_fast or time.monotonic() - started > self._seconds:
                break
            if not failures:
                emit(Note(f"{self._name} does not answer; trying again for up to {self._seconds:g} s"))
            self._wait_for(Future(), SECONDS_BETWEEN_TRIES)
        raise Outage(
            f"{self._name} has not answered for {self._seconds:g} s ({WAIT_VARIABLE}). "
            "Finished tasks are in the cache, and the same command logs and registers them once it is back."
        )

    def _wait_for(self, future: Future[Any], seconds: float) -> bool:
        started = time.monotonic()
        while not wait([future], timeout=0.2).done:
            if time.monotonic() - started > (FAIL_FAST_SECONDS if self._fails_fast else seconds):
                return False
            if not self._fails_fast:
                check_cancelled()
        return True


class MetricQueue:
    """Sends metrics in the background. MLflow's own asynchronous logging silently drops what fails."""

    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self._client, self._run_id = client, run_id
        self._pending: list[Metric] = []
        self._sending = threading.Lock()
        self._is_scheduled = False

    def add(self, metrics: list[Metric]) -> None:
        self._pending += metrics
        if not self._is_scheduled:
            self._is_scheduled = True
            call_in_thread(self.send)  # What fails there stays here, for the next `send`.

    def send(self) -> None:
        with self._sending:
            self._is_scheduled = False
            if batch := self._pending.copy():
                self._client.log_batch(self._run_id, metrics=batch, synchronous=True)
                del self._pending[: len(batch)]


def call_in_thread(function: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    # A daemon, so that a long upload does not hold up the exit.
    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    return future


def _is_outage(error: BaseException | None) -> bool:
    if isinstance(error, MlflowException) and error.error_code == "TEMPORARILY_UNAVAILABLE":
        # SQLite says so of a full disk and of a read-only file too.
        return "sqlite3" not in str(error) or "locked" in str(error)
    return error is not None and (isinstance(error, CONNECTION_ERRORS) or _is_outage(error.__context__))


def _seconds_to_wait() -> int:
    given = os.environ.get(WAIT_VARIABLE) or "600"
    if not given.isdecimal():
        raise InputError(f"{WAIT_VARIABLE}={given} should be a whole number of seconds.")
    return int(given)
