"""What makes a function a task: a cache key, and a session that runs it or only plans it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, cast

from trainshed.cache.digests import file_digest
from trainshed.cache.entries import Entry
from trainshed.cache.keys import Key
from trainshed.credentials import hash_secrets
from trainshed.events import Listener
from trainshed.records import Record
from trainshed.runtime.display import Display
from trainshed.runtime.summary import Summary
from trainshed.workers.group import Workers

if TYPE_CHECKING:  # A dry run does not wait for MLflow's import.
    from trainshed.tracking.run import TrackedRun

P = ParamSpec("P")
R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Job:
    """A task's first argument."""

    out: Path  # Empty. Becomes the cache entry if the task returns.
    checkpoints: Path  # Survives a failure or a kill, for the next attempt at the same key.
    workers: Workers
    run: "TrackedRun"


@dataclass(frozen=True)
class ChildRun:
    """One of many like pieces of a flow: a benchmark's point, or a search's trial."""

    name: str
    title: str = ""  # Of its MLflow run, if not the name. It stays the same from run to run.
    config: Mapping[str, Any] | None = None
    workers: Workers | None = None  # Its own, to run beside other parts.
    watch: Listener = lambda event: None

    @property
    def identity(self) -> str:
        return self.title or self.name


@dataclass(frozen=True)
class Unknown:
    """In a dry run, stands for the result of a task that would run."""

    task: str


class Session(Protocol):
    summary: Summary
    refresh: bool

    @property
    def workers(self) -> Workers | None:
        """None in a dry run, and so are the display and the run."""

    @property
    def run(self) -> "TrackedRun | None": ...

    @property
    def display(self) -> Display | None: ...

    def call(self, task: "Task[Any, Any]", arguments: dict[str, Any]) -> Any: ...

    def child(self, part: ChildRun) -> AbstractContextManager[str | None]: ...

    def reporting_as(self, name: str) -> AbstractContextManager[None]:
        """Report the events that are emitted between tasks."""


_session: ContextVar[Session] = ContextVar("session")


@contextmanager
def using(session: Session) -> Iterator[None]:
    token = _session.set(session)
    try:
        yield
    finally:
        _session.reset(token)


def current_session() -> Session:
    return _session.get()


def child_run(part: ChildRun) -> AbstractContextManager[str | None]:
    """The tasks inside log to an MLflow run of their own, under the flow's. Yields its id."""
    return _session.get().child(part)


@dataclass(frozen=True)
class Task(Generic[P, R]):
    function: Callable[Concatenate[Job, P], R]
    key: Callable[P, Key]
    # Asks the world outside the store whether a stored result holds. Gets no run in a dry run.
    is_outdated: "Callable[Concatenate[TrackedRun | None, R, P], str | None] | None"
    # Logs what is particular to this task, whether it ran or was cached.
    log: "Callable[Concatenate[TrackedRun, R, P], None] | None"

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def signature(self) -> inspect.Signature:
        whole = inspect.signature(self.function)
        return whole.replace(parameters=list(whole.parameters.values())[1:])

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, _session.get().call(self, self.signature.bind(*args, **kwargs).arguments))

    def entry(self, *args: P.args, **kwargs: P.kwargs) -> Entry:
        # The task's own file counts, but not its imports: they reach all of the plumbing.
        own_code = {f"code {self.function.__module__}": file_digest(Path(inspect.getfile(self.function)))}
        key = self.key(*args, **kwargs)
        parts = replace(key, settings=hash_secrets(key.settings)).parts() | own_code
        return Entry(self.name, parts, key.code_folders)


def cached_task(
    key: Callable[P, Key],
    *,
    is_outdated: Callable[..., str | None] | None = None,
    log: Callable[..., None] | None = None,
) -> Callable[[Callable[Concatenate[Job, P], R]], Task[P, R]]:
    return lambda function: Task(function, key, is_outdated, log)


def earlier_results(job: Job) -> list[Path]:
    """Finished ones, and the checkpoints of unfinished ones. Their reader claims those that it uses."""
    if current_session().refresh:
        return []
    return [folder for folder in job.out.parent.iterdir() if folder.suffix != job.out.suffix]
