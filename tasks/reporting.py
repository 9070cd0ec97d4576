"""Passes a task's events to the terminal, to Prefect's log and to MLflow."""

import logging

from prefect import get_run_logger

from trainshed.artifacts import printable
from trainshed.display import Display, shown
from trainshed.events import Caution, Event, Listener, Metrics, Note, Progress, Reading
from trainshed.sources.credentials import redact
from trainshed.tracking.run import TrackedRun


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
        self.cautions: list[str] = []
        self.readings: list[str] = []

    def __call__(self, event: Event) -> None:
        match event:
            case Progress():
                if line := self.display.progress(event):
                    self.say(line)
            case Note(text):
                self.say(text)
            case Reading(text) if self.task.startswith("prepare"):  # The gate reads the source again.
                self.readings.append(text := printable(redact(text)))
                self.say(text)
            case Caution(text):
                text = printable(redact(text))  # It is stored too, as one line of warnings.txt.
                self.cautions.append(text)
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
