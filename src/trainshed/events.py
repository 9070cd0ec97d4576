"""Events and cancellation. Code reports without knowing if a terminal, MLflow or a parent process listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """An update for a progress bar. `total` is None while it is unknown."""

    label: str
    done: int
    total: int | None


@dataclass(frozen=True)
class Metrics:
    """The metrics to log at one epoch or step."""

    values: dict[str, float]
    step: int = 0
    unit: str = "epoch"  # What `step` counts.


@dataclass(frozen=True)
class Note:
    """A line of information for the user."""

    text: str


@dataclass(frozen=True)
class WarningEvent:
    """A warning about a result. It is repeated whenever that result comes from the cache."""

    text: str


@dataclass(frozen=True)
class SourceNote:
    """A line on how a source was read. Like a warning, it is repeated from the cache."""

    text: str


@dataclass(frozen=True)
class FilesRead:
    """The files that a user's code has read in a worker so far."""

    dependencies: dict[str, str]


Event = Progress | Metrics | Note | WarningEvent | SourceNote | FilesRead
Listener = Callable[[Event], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_cancel_check: ContextVar[Callable[[], None]] = ContextVar("cancel_check", default=lambda: None)


def emit(event: Event) -> None:
    """Send the event to the current listener, if there is one."""
    if listener := _listener.get():
        listener(event)


def warn(text: str) -> None:
    emit(WarningEvent(text))


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the block's events to `listener`, in place of any outer one."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def without_metrics() -> Iterator[None]:
    """Pass on the block's events, but for its metrics."""
    outer = _listener.get() or (lambda event: None)
    with listening(lambda event: None if isinstance(event, Metrics) else outer(event)):
        yield


def check_cancelled() -> None:
    """Raise if the work was cancelled. Long waits must call this: Ctrl-C reaches only the main thread."""
    _cancel_check.get()()


@contextmanager
def cancellable(raise_if_cancelled: Callable[[], None]) -> Iterator[None]:
    """Make `check_cancelled` call `raise_if_cancelled` inside the block, after any outer check."""
    outer = _cancel_check.get()

    def check_both() -> None:
        outer()
        raise_if_cancelled()

    token = _cancel_check.set(check_both)
    try:
        yield
    finally:
        _cancel_check.reset(token)
