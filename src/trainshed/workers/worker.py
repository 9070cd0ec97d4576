"""The process in which framework code runs, as its parent sees it."""

import multiprocessing
import os
import signal
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from trainshed.errors import RunError
from trainshed.events import emit
from trainshed.store.home import cache_folder
from trainshed.workers.child import Child
from trainshed.workers.messages import Call, Raised, Returned

# Quicker on CPUs: oneDNN's kernels, and a malloc that keeps large blocks between steps. The user's own win.
TUNING = {"TF_ENABLE_ONEDNN_OPTS": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}


class Worker:
    """Starts on the first call and then stays warm, so that a run imports the framework at most once."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self._live: tuple[Child, Connection] | None = None

    def call(self, function: str, **arguments: Any) -> Any:
        """Run "module:name" over there, and emit its events here."""
        child, connection = self._live = self._live or self._start()
        try:
            connection.send(Call(function, arguments, sys.path))
            while not isinstance(message := connection.recv(), Returned | Raised):
                emit(message)
        except (EOFError, ConnectionError):
            status = child.process.wait()
            self.close()
            raise RunError(f"{_describe_death(status)} Its log is {self.log}") from None
        if isinstance(message, Returned):
            return message.value
        if isinstance(message.error, RunError):
            raise RunError(f"{message.error}\nThe worker's log is {self.log}")
        raise message.error

    def close(self) -> None:
        if self._live:
            child, connection = self._live
            self._live = None
            child.stop(grace_seconds=2)
            connection.close()

    def _start(self) -> tuple[Child, Connection]:
        ours, theirs = multiprocessing.Pipe()
        environment = {
            **{name: value for name, value in TUNING.items() if name not in os.environ},
            "KERAS_BACKEND": "tensorflow",
            # A user's keras.json could change the float type or the channel order behind the cache's back.
            "KERAS_HOME": str(cache_folder() / "keras"),
            "MPLCONFIGDIR": str(cache_folder() / "matplotlib"),
        }
        with theirs:
            end = theirs.fileno()
            child = Child(
                "trainshed.workers.serve", str(end), log=self.log, environment=environment, pass_fds=[end]
            )
        return child, ours


def _describe_death(status: int) -> str:
    if status == -signal.SIGKILL:
        return (
            "The worker was killed, perhaps for lack of memory (a lower train.batch_size needs less). "
            "The same command goes on from the last checkpoint."
        )
    cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
    return f"The worker died with {cause}."
