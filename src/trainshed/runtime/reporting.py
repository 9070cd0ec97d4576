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
from trainshed.runtime.display import Display, shown
from trainshed.tracking.run import TrackedRun
from trainshed.workers.calls import LostWorker

STEPPING = ("train", "measure")
WITHOUT_A_MODEL = ("download", "prepare", "context")
# How NumPy, TensorFlow and PyTorch say it, and what is said of a worker that the kernel may have killed.
NO_MEMORY = re.compile(
    r"MemoryError|ResourceExhaustedError|can't allocate memory|bad_alloc|start new thread|lack of memory"
)


class Reporter:
    """One task's listener. Keeps what a later, cached run has to repeat."""

    def __init__(
        self, task: str, display: Display, run: TrackedRun, watch: Listener = lambda event: None
    ) -> None:
        self.task = task
        self.display = display
        self.run = run
        self.watch = watch
        self.metrics: list[Metrics] = []
        self.warnings: list[str] = []
        self.readings: list[str] = []

    def __call__(self, event: Event) -> None:
        match event:
            case Progress():
                if line := self.display.progress(event):
                    self.say(line)
            case Note(text):
                self.say(text)
            case SourceNote(text) if self.task.startswith("prepare"):  # The gate reads the source again.
                self.readings.append(text := printable(redact(text)))
                self.say(text)
            case WarningEvent(text):
                text = printable(redact(text))  # It is stored too, as one line of warnings.txt.
                self.warnings.append(text)
                self.display.line(f"warning: {text}", style="yellow")
                get_run_logger().log(logging.WARNING, "%s", text)
            case Metrics(values, step, unit):
                self.metrics.append(event)
                self.run.log_metrics([event])
                figures = ", ".join(f"{name} {_figure(value)}" for name, value in values.items())
                self.say(f"{unit} {step}: {figures}" if step else figures)
        self.watch(event)

    def say(self, text: str) -> None:
        self.display.line(f"{self.task}: {text}")
        get_run_logger().info("%s: %s", self.task, shown(text))


def _figure(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


class Attempts:
    """Hears one task, which Prefect may run several times over."""

    def __init__(self, reporter: Reporter, retries: int) -> None:
        self.reporter, self.retries = reporter, retries
        self.losses: list[LostWorker] = []
        self._heard: set[object] = set()

    def __call__(self, event: Event) -> None:
        """A new attempt reports its curve from the start, and MLflow would keep each point twice."""
        if isinstance(event, Metrics | WarningEvent):
            what = event if isinstance(event, WarningEvent) else (event.step, event.unit, *event.values)
            if self.losses and what in self._heard:
                return
            self._heard.add(what)
        self.reporter(event)
        check_cancelled()  # For work in the flow's own process, which waits for nothing.

    @contextmanager
    def one(self) -> Iterator[None]:
        if self.losses:
            emit(
                Note(f"{self.losses[-1]}\nTrying again ({len(self.losses)} of train.retries={self.retries}).")
            )
        try:
            yield
        except LostWorker as error:
            self.losses.append(error)
            raise
        except RunError as error:
            if self.losses and not isinstance(error, Outage):  # A host that is gone now was the cause.
                raise RunError(f"{self.losses[0]}\nOn the next try: {error}") from error
            raise


@contextmanager
def explaining_memory(task: str, example_size: str) -> Iterator[None]:
    """`example_size` is the setting that makes each example smaller, if the problem has one."""
    try:
        yield
    except (InputError, RunError, MemoryError) as error:
        if not isinstance(error, MemoryError) and not NO_MEMORY.search(str(error)):
            raise
        sizes = ["train.micro_batch_size"] * (task in STEPPING) + [example_size] * bool(example_size)
        sizes += ["a size under model.*"] * (task not in WITHOUT_A_MODEL)
        kind = InputError if isinstance(error, InputError) else RunError
        cause = f"{task} ran out of memory." if isinstance(error, MemoryError) else error
        advice = f"To need less, lower {' or '.join(sizes)}." if sizes else "Use less data, or more memory."
        raise kind(f"{cause}\n{advice}") from error
