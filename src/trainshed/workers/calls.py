"""Calls a function in workers, and defines the messages other than events that pass between them and us."""

import pickle
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol

from trainshed.errors import InputError, Pruned, RunError
from trainshed.events import Event, check_cancelled, emit

# When one worker dies the others soon fail too, and it is the dead one that should be named.
FAILURE_GRACE_SECONDS = 1
CONNECTION_ERRORS = (EOFError, OSError, pickle.UnpicklingError)


class Reference(str):
    """A "module:function" among a call's arguments. Another host is sent its code too."""


@dataclass(frozen=True)
class Call:
    """Asks a worker to run a function."""

    function: str  # As "module:name", because the parent must not import it.
    arguments: dict[str, Any]
    sys_path: list[str]
    environment: dict[str, str] = field(default_factory=dict)  # Has effect before the framework's import.


@dataclass(frozen=True)
class Preload:
    """Asks a worker to import modules that later calls will need. It gets no answer."""

    modules: Sequence[str]
    environment: dict[str, str]
    forks: bool = False  # If so, a connection follows, which a fork of the worker serves after the imports.


@dataclass(frozen=True)
class Stop:
    """Ends the call that is running, at its next event."""


@dataclass(frozen=True)
class Returned:
    value: Any


@dataclass(frozen=True)
class Raised:
    error: InputError | RunError


@dataclass(frozen=True)
class Heartbeat:
    """Shows that a worker is busy, and not frozen or cut off."""


@dataclass(frozen=True)
class Died:
    """Sent on a dead worker's behalf, by the host that started it."""

    status: int


class WorkerHandle(Protocol):
    """The parent's end of a worker, whether that is local, on another host or on Dask."""

    @property
    def name(self) -> str: ...

    @property
    def connection(self) -> Connection: ...

    @property
    def log_hint(self) -> str: ...

    def exit_status(self) -> int | None:
        """Return the exit status, if it is known. Call this only after the connection has broken."""

    def close(self) -> None: ...


class LostWorker(RunError):
    """A worker died, froze or was cut off."""


def call_each(workers: Sequence[WorkerHandle], calls: Sequence[Call], timeout: float) -> list[Any]:
    """Send each worker its call, and return their results in order.

    The first worker's events are emitted here. A worker that is silent for `timeout` seconds is lost.
    """
    for worker, call in zip(workers, calls, strict=True):
        try:
            worker.connection.send(call)
        except OSError:
            raise _lost(worker, worker.exit_status()) from None
    busy = {worker.connection: worker for worker in workers}
    heard_at = dict.fromkeys(busy, time.monotonic())
    values: dict[str, Any] = {}
    failures: list[tuple[WorkerHandle, InputError | RunError]] = []
    deadline = float("inf")
    while busy and time.monotonic() < deadline:
        ready = wait(list(busy), timeout=0.2)
        check_cancelled()
        now = time.monotonic()
        for connection, worker in list(busy.items()):
            if connection not in ready:
                if now - heard_at[connection] > timeout:
                    raise _silent(worker, timeout)
                continue
            message, heard_at[connection] = _receive(worker), now
            if isinstance(message, Returned):
                values[worker.name] = message.value
                del busy[connection]
            elif isinstance(message, Raised):
                failures.append((worker, message.error))
                deadline = min(deadline, now + FAILURE_GRACE_SECONDS)
                del busy[connection]
            elif worker is workers[0] and not isinstance(message, Heartbeat):
                _emit(message, workers)
    if failures:
        raise _first_failure(failures, chief=workers[0])
    return [values[worker.name] for worker in workers]


def describe_death(status: int | None) -> str:
    if status is None:
        return "was lost: its connection broke."
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory."
    return f"died with {signal.Signals(-status).name if status < 0 else f'exit status {status}'}."


def _emit(event: Event, workers: Sequence[WorkerHandle]) -> None:
    try:
        emit(event)
    except Pruned:
        if len(workers) == 1:  # Several would stop at different steps, so their group is closed instead.
            with suppress(OSError):
                workers[0].connection.send(Stop())
            while not isinstance(_receive(workers[0]), Returned | Raised):
                check_cancelled()
        raise


def _receive(worker: WorkerHandle) -> Any:
    try:
        message = worker.connection.recv()
    except CONNECTION_ERRORS:
        raise _lost(worker, worker.exit_status()) from None
    if isinstance(message, Died):
        raise _lost(worker, message.status)
    return message


def _lost(worker: WorkerHandle, status: int | None) -> LostWorker:
    return LostWorker(f"{worker.name} {describe_death(status)} {worker.log_hint}")


def _silent(worker: WorkerHandle, timeout: float) -> LostWorker:
    return LostWorker(
        f"{worker.name} has been silent for {timeout:g} s (timeout_seconds of strategy or parallel): "
        f"it is frozen or cut off. {worker.log_hint}"
    )


def _first_failure(
    failures: list[tuple[WorkerHandle, InputError | RunError]], chief: WorkerHandle
) -> Exception:
    worker, error = failures[0]
    if any(other is chief and str(theirs) == str(error) for other, theirs in failures):
        worker = chief  # The job's fault, and not one worker's.
    text = str(error) if worker is chief else f"{worker.name}: {error}"
    return InputError(text) if isinstance(error, InputError) else RunError(f"{text}\n{worker.log_hint}")
