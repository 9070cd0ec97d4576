"""Progress and a worker, for the commands that work outside any flow."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from trainshed.cluster.pool import Workers
from trainshed.display import Display
from trainshed.errors import RunError
from trainshed.events import Caution, Event, Progress, listening
from trainshed.store.home import log_file


@contextmanager
def showing_progress(with_bar: bool = True) -> Iterator[None]:
    display = Display()

    def show(event: Event) -> None:
        if isinstance(event, Caution):
            display.line(f"warning: {event.text}")
        elif isinstance(event, Progress) and with_bar and (line := display.progress(event)):
            display.line(line)

    try:
        with listening(show):
            yield
    finally:
        display.clear()


@contextmanager
def own_workers(command: str, tuning: dict[str, str]) -> Iterator[Workers]:
    """Their chatter stays out of the command's output."""
    workers = Workers(log_file(f"{command}-{os.getpid()}"), tuning)
    try:
        yield workers
    finally:
        workers.close()
        if not isinstance(sys.exception(), RunError):  # Else its message may point at the log.
            workers.log.unlink(missing_ok=True)
