"""Shows progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from trainshed.credentials import redact
from trainshed.events import Event, Progress, WarningEvent, listening
from trainshed.formatting import format_duration, printable

SECONDS_BETWEEN_LINES = 15


def sanitize(text: str) -> str:
    """Make text safe for a terminal or a log: no credentials and no control characters.

    Further lines are indented, so that none passes for a message of its own.
    """
    return "\n  ".join(map(printable, redact(text).split("\n")))


class Display:
    def __init__(self, console: Console | None = None, muted: bool = False) -> None:
        self.muted = muted
        self.console = console or Console(
            stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._bar: rich.progress.Progress | None = None
        self._first: Progress | None = None
        self._began = self._last_line = 0.0

    @property
    def is_terminal(self) -> bool:
        return self.console.is_terminal and not self.console.is_dumb_terminal

    def for_parallel_task(self) -> "Display":
        """Return a display for one of several tasks, muted on a terminal, where a table shows them all."""
        return Display(self.console, muted=self.is_terminal)

    def line(self, text: str, style: str | None = None) -> None:
        if not self.muted:
            self.console.print(sanitize(text), style=style)

    def progress(self, event: Progress) -> str | None:
        """Move the bar. Where there is none, return a line for the caller to log now and then."""
        now = time.monotonic()
        if self._first is None or self._first.label != event.label:
            self.clear()
            self._first, self._began, self._last_line = event, now, now
        if self.muted:
            return None
        if self.is_terminal:
            self._move_bar(event)
            return None
        if now - self._last_line < SECONDS_BETWEEN_LINES:
            return None
        self._last_line = now
        if not event.total or event.done <= self._first.done:
            return f"{event.label}: {event.done:,}"
        left = (event.total - event.done) * (now - self._began) / (event.done - self._first.done)
        return f"{event.label}: {event.done / event.total:.0%}, about {format_duration(left)} left"

    def clear(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = self._first = None

    def _move_bar(self, event: Progress) -> None:
        if self._bar is None:
            self._bar = rich.progress.Progress(
                rich.progress.TextColumn("{task.description}", markup=False),
                rich.progress.BarColumn(),
                rich.progress.TaskProgressColumn(),
                rich.progress.TimeRemainingColumn(),
                console=self.console,
                transient=True,
                redirect_stdout=False,
                refresh_per_second=4,
            )
            self._bar.add_task(sanitize(event.label), completed=event.done)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=event.done, total=event.total)


@contextmanager
def showing_progress(with_bar: bool = True) -> Iterator[None]:
    """Show the warnings and progress of a command that runs no flow."""
    display = Display()

    def show(event: Event) -> None:
        if isinstance(event, WarningEvent):
            display.line(f"warning: {event.text}")
        elif isinstance(event, Progress) and with_bar and (line := display.progress(event)):
            display.line(line)

    try:
        with listening(show):
            yield
    finally:
        display.clear()
