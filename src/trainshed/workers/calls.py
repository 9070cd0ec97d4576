"""What a worker and its parent send each other, besides events."""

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
SECONDS_FOR_THE_CAUSE = 1
BROKEN = (EOFError, OSError, pickle.UnpicklingError)


class Reference(str):
    """A "module:function" among a call's arguments. Another host is sent its code too."""


@dataclass(frozen=True)
class Call:
    function: str  # As "module:name", because the parent must not import it.
    arguments: dict[str, Any]
    sys_path: list[str]
    environment: dict[str, str] = field(default_factory=dict)  # Counts if the framework is not yet imported.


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
    """Tells a worker that is busy from one that is frozen or cut off."""


@dataclass(frozen=True)
class Died:
    """Sent in a worker's place, by the host that started it."""

    status: int


class Callee(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def connection(self) -> Connection: ...

    @property
    def where_to_look(self) -> str: ...

    def exit_status(self) -> int | None:
        """Asked once its connection has broken."""

    def close(self) -> None: ...


class LostWorker(RunError):
    pass


def call_each(workers: Sequence[Callee], calls: Sequence[Call], timeout: float) -> list[Any]:
    """The first worker's events are emitted here. One that is silent for `timeout` seconds is lost."""
    for worker, call in zip(workers, calls, strict=True):
        try:
            worker.connection.send(call)
        except OSError:
            raise _lost(worker, worker.exit_status()) from None
    busy = {worker.connection: worker for worker in workers}
    heard = dict.fromkeys(busy, time.monotonic())
    values: dict[str, Any] = {}
    failures: list[tuple[Callee, InputError | RunError]] = []
    give_up = float("inf")
    while busy and time.monotonic() < give_up:
        ready = wait(list(busy), timeout=0.2)
        check_cancelled()
        now = time.monotonic()
        for connection, worker in list(busy.items()):
            if connection not in ready:
                if now - heard[connection] > timeout:
                    raise _silent(worker, timeout)
                continue
            message, heard[connection] = _receive(worker), now
            if isinstance(message, Returned):
                values[worker.name] = message.value
                del busy[connection]
            elif isinstance(message, Raised):
                failures.append((worker, message.error))
                give_up = min(give_up, now + SECONDS_FOR_THE_CAUSE)
                del busy[connection]
            elif worker is workers[0] and not isinstance(message, Heartbeat):
                _emit(message, workers)
    if failures:
        raise _blame(failures, chief=workers[0])
    return [values[worker.name] for worker in workers]


def describe_death(status: int | None) -> str:
    if status is None:
        return "was lost: its connection broke."
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory."
    return f"died with {signal.Signals(-status).name if status < 0 else f'exit status {status}'}."


def _emit(event: Event, workers: Sequence[Callee]) -> None:
    try:
        emit(event)
    except Pruned:
        if len(workers) == 1:  # Several would stop at different steps, so their crew is closed instead.
            with suppress(OSError):
                workers[0].connection.send(Stop())
            while not isinstance(_receive(workers[0]), Returned | Raised):
                check_cancelled()
        raise


def _receive(worker: Callee) -> Any:
    try:
        message = worker.connection.recv()
    except BROKEN:
        raise _lost(worker, worker.exit_status()) from None
    if isinstance(message, Died):
        raise _lost(worker, message.status)
    return message


def _lost(worker: Callee, status: int | None) -> LostWorker:
    return LostWorker(f"{worker.name} {describe_death(status)} {worker.where_to_look}")


def _silent(worker: Callee, timeout: float) -> LostWorker:
    return LostWorker(
        f"{worker.name} has been silent for {timeout:g} s (timeout_seconds of strategy or parallel): "
        f"it is frozen or cut off. {worker.where_to_look}"
    )


def _blame(failures: list[tuple[Callee, InputError | RunError]], chief: Callee) -> Exception:
    worker, error = failures[0]
    if any(other is chief and str(theirs) == str(error) for other, theirs in failures):
        worker = chief  # The job's fault, and not one worker's.
    text = str(error) if worker is chief else f"{worker.name}: {error}"
    return InputError(text) if isinstance(error, InputError) else RunError(f"{text}\n{worker.where_to_look}")
