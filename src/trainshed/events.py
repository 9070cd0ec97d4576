"""How library code reports, without knowing whether a terminal, MLflow or a parent process listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    label: str
    done: int
    total: int | None


@dataclass(frozen=True)
class Metrics:
    values: dict[str, float]
    step: int = 0
    unit: str = "epoch"  # What `step` counts.


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class WarningEvent:
    """A warning about a result. It is repeated whenever that result comes from the cache."""

    text: str


@dataclass(frozen=True)
class SourceNote:
    """One line on how a source was read. It too is repeated from the cache."""

    text: str


@dataclass(frozen=True)
class FilesRead:
    """All that a user's code has read in a worker so far."""

    dependencies: dict[str, str]


Event = Progress | Metrics | Note | WarningEvent | SourceNote | FilesRead
Listener = Callable[[Event], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_interrupt: ContextVar[Callable[[], None]] = ContextVar("interrupt", default=lambda: None)


def emit(event: Event) -> None:
    if listener := _listener.get():
        listener(event)


def warn(text: str) -> None:
    emit(WarningEvent(text))


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def check_cancelled() -> None:
    """Every long wait calls this now and then: Ctrl-C reaches only the main thread."""
    _interrupt.get()()


@contextmanager
def interruptible(raise_if_told_to_stop: Callable[[], None]) -> Iterator[None]:
    outer = _interrupt.get()

    def both() -> None:
        outer()
        raise_if_told_to_stop()

    token = _interrupt.set(both)
    try:
        yield
    finally:
        _interrupt.reset(token)
