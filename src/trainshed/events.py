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


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Caution:
    """A warning about a result. It is repeated whenever that result comes from the cache."""

    text: str


Event = Progress | Metrics | Note | Caution
Listener = Callable[[Event], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def emit(event: Event) -> None:
    if listener := _listener.get():
        listener(event)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
