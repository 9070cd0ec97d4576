"""`cached_task`, which makes a function a task: a cache key, and a call that goes through the session.

    def _key(dataset: Dataset) -> Key: ...

    @cached_task(_key)
    def count(job: Job, dataset: Dataset) -> Counts: ...

A flow calls `count(dataset)`. In a real run (session.py) that returns the stored result for the key, or else
runs the function and stores what it returns. A dry run (dry_run.py) only notes which it would do.
"""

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

_session: ContextVar["Session"] = ContextVar("session")


@dataclass(frozen=True)
class Job:
    """A task's first argument, which the session supplies."""

    out: Path  # An empty folder, which becomes the cache entry if the task returns.
    checkpoints: Path  # Survives a failure or a kill, for the next attempt at the same key.
    workers: Workers
    run: "TrackedRun"


@dataclass(frozen=True)
class Task(Generic[P, R]):
    """A function with a cache key. `cached_task` makes one."""

    function: Callable[Concatenate[Job, P], R]
    key: Callable[P, Key]
    is_outdated: "Callable[Concatenate[TrackedRun | None, R, P], str | None] | None"
    log: "Callable[Concatenate[TrackedRun, R, P], None] | None"

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def signature(self) -> inspect.Signature:
        """The function's signature without `job`, as a flow calls it."""
        whole = inspect.signature(self.function)
        return whole.replace(parameters=list(whole.parameters.values())[1:])

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, _session.get().call(self, self.signature.bind(*args, **kwargs).arguments))

    def entry(self, *args: P.args, **kwargs: P.kwargs) -> Entry:
        """Return the cache entry for these arguments."""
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
    """Make a task of a function that takes a `Job` and returns a `Record`.

    Args:
        key: Takes the function's other arguments, and returns everything that the result depends on.
        is_outdated: Checks what no key can hold, such as the registry. Takes the MLflow run (None in a dry
            run), the stored result and the arguments, and returns a reason to run again, or None.
        log: Logs what is particular to this task, whether it ran or was cached. Takes the same.
    """
    return lambda function: Task(function, key, is_outdated, log)


def earlier_results(job: Job) -> list[Path]:
    """Return this task's other entries and checkpoints, for reuse. Lease one before reading it."""
    if current_session().refresh:
        return []
    return [folder for folder in job.out.parent.iterdir() if folder.suffix != job.out.suffix]


@dataclass(frozen=True)
class ChildRun:
    """A repeated piece of a flow with an MLflow run of its own: a benchmark's point, or a search's trial."""

    name: str
    title: str = ""  # The name of its MLflow run, if that is not `name`.
    config: Mapping[str, Any] | None = None
    workers: Workers | None = None  # Its own workers, if it runs beside other child runs.
    watch: Listener = lambda event: None  # Also receives its tasks' events.

    @property
    def identity(self) -> str:
        """What identifies it from one run of the flow to the next."""
        return self.title or self.name


def child_run(child: ChildRun) -> AbstractContextManager[str | None]:
    """Log the tasks inside the block to a child of the flow's MLflow run, and yield its id."""
    return _session.get().child(child)


@dataclass(frozen=True)
class Unknown:
    """In a dry run, stands for the result of a task that would run."""

    task: str


class Session(Protocol):
    """Receives a flow's calls of tasks. In a dry run, `workers`, `run` and `display` are None."""

    summary: Summary
    refresh: bool

    @property
    def workers(self) -> Workers | None: ...

    @property
    def run(self) -> "TrackedRun | None": ...

    @property
    def display(self) -> Display | None: ...

    def call(self, task: "Task[Any, Any]", arguments: dict[str, Any]) -> Any: ...

    def child(self, child: ChildRun) -> AbstractContextManager[str | None]: ...

    def reporting_as(self, name: str) -> AbstractContextManager[None]:
        """Report the events that are emitted between tasks."""


@contextmanager
def using(session: Session) -> Iterator[None]:
    """Send the calls of tasks inside the block to `session`."""
    token = _session.set(session)
    try:
        yield
    finally:
        _session.reset(token)


def current_session() -> Session:
    return _session.get()
