"""Passes a task's events to the terminal, to Prefect's log and to MLflow."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_run_logger

from trainshed.credentials import redact
from trainshed.errors import InputError, Outage, RunError
from trainshed.events import (
    Event,
    Listener,
    Metrics,
    Note,
    Progress,
    SourceNote,
    WarningEvent,
    check_cancelled,
    emit,
)
from trainshed.formatting import printable
from trainshed.runtime.display import Display, sanitize
from trainshed.tracking.run import TrackedRun
from trainshed.workers.calls import LostWorker

TASKS_THAT_TRAIN = ("train", "measure")
TASKS_WITHOUT_A_MODEL = ("download", "prepare", "check_data", "context")
# The words of NumPy, TensorFlow and PyTorch, and ours for a worker that the kernel may have killed.
NO_MEMORY = re.compile(
    r"MemoryError|ResourceExhaustedError|can't allocate memory|bad_alloc|start new thread|lack of memory"
)


class Reporter:
    """Listens to one task, and keeps the metrics and warnings that a cached run will replay."""

    def __init__(
        self, task: str, display: Display, run: TrackedRun, watch: Listener = lambda event: None
    ) -> None:
        self.task = task
        self.display = display
        self.run = run
        self.watch = watch
        self.metrics: list[Metrics] = []
        self.warnings: list[str] = []
        self.source_notes: list[str] = []

    def __call__(self, event: Event) -> None:
        match event:
            case Progress():
                if line := self.display.progress(event):
                    self.say(line)
            case Note(text):
                self.say(text)
            case SourceNote(text) if self.task.startswith("prepare"):  # The gate reads the source again.
                self.source_notes.append(text := printable(redact(text)))
                self.say(text)
            case WarningEvent(text):
                text = printable(redact(text))  # It is stored too, as one line of warnings.txt.
                self.warnings.append(text)
                self.display.line(f"warning: {text}", style="yellow")
                get_run_logger().log(logging.WARNING, "%s", text)
            case Metrics(values, step, unit):
                self.metrics.append(event)
                self.run.log_metrics([event])
                figures = ", ".join(f"{name} {_format_number(value)}" for name, value in values.items())
                self.say(f"{unit} {step}: {figures}" if step else figures)
        self.watch(event)

    def say(self, text: str) -> None:
        """Write a line to the terminal and to Prefect's log."""
        self.display.line(f"{self.task}: {text}")
        get_run_logger().info("%s: %s", self.task, sanitize(text))


class AttemptTracker:
    """Listens to a task across its attempts, since Prefect retries it after a lost worker."""

    def __init__(self, reporter: Reporter, retries: int) -> None:
        self.reporter, self.retries = reporter, retries
        self.lost_workers: list[LostWorker] = []
        self._seen: set[object] = set()

    def __call__(self, event: Event) -> None:
        """Pass an event on, unless an earlier attempt had it. MLflow would keep each point twice."""
        if isinstance(event, Metrics | WarningEvent):
            what = event if isinstance(event, WarningEvent) else (event.step, event.unit, *event.values)
            if self.lost_workers and what in self._seen:
                return
            self._seen.add(what)
        self.reporter(event)
        check_cancelled()  # Work in the flow's own process has no wait at which to notice it.

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Wrap one attempt: announce a retry, and name the lost worker if the retry fails too."""
        if self.lost_workers:
            count = f"{len(self.lost_workers)} of train.retries={self.retries}"
            emit(Note(f"{self.lost_workers[-1]}\nTrying again ({count})."))
        try:
            yield
        except LostWorker as error:
            self.lost_workers.append(error)
            raise
        except RunError as error:
            if self.lost_workers and not isinstance(error, Outage):  # A host that is gone now was the cause.
                raise RunError(f"{self.lost_workers[0]}\nOn the next try: {error}") from error
            raise


@contextmanager
def explaining_memory(task: str, example_size: str) -> Iterator[None]:
    """Add the settings to lower to an out-of-memory error.

    `example_size` is the setting that makes each example smaller, if the problem has one.
    """
    try:
        yield
    except (InputError, RunError, MemoryError) as error:
        if not isinstance(error, MemoryError) and not NO_MEMORY.search(str(error)):
            raise
        sizes = ["train.micro_batch_size"] if task in TASKS_THAT_TRAIN else []
        if example_size:
            sizes.append(example_size)
        if task not in TASKS_WITHOUT_A_MODEL:
            sizes.append("a size under model.*")
        kind = InputError if isinstance(error, InputError) else RunError
        cause = f"{task} ran out of memory." if isinstance(error, MemoryError) else error
        advice = f"To need less, lower {' or '.join(sizes)}." if sizes else "Use less data, or more memory."
        raise kind(f"{cause}\n{advice}") from error


def _format_number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
