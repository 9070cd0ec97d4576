"""Child processes that cannot outlive this one, and the local worker that runs in one."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from trainshed.cache.home import cache_folder, home
from trainshed.cores import NO_LIMITS, THREAD_LIMITS, ResourceLimits, default_thread_limits

# A malloc that keeps large blocks between steps is faster on CPUs. The user's own values override these.
TUNING = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}


class Child:
    """Runs `python -m module` in a process group of its own, with its output in `log`."""

    def __init__(
        self,
        module: str,
        *arguments: str,
        log: Path,
        environment: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.log = log
        environment = dict(environment or {})
        if "TRAINSHED_HOME" not in environment:  # Asking for ours creates it.
            environment["TRAINSHED_HOME"] = str(home())
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                # -P: a file in the user's current folder must not shadow a library.
                [sys.executable, "-P", "-u", "-m", "trainshed.workers.startup", module, *arguments],
                stdin=subprocess.PIPE,  # The parent watchdog in startup.py waits for it to close.
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | environment,
                pass_fds=pass_fds,
                start_new_session=True,  # Ctrl-C reaches only us, and we stop children in order.
            )

    def is_running(self) -> bool:
        return self.process.poll() is None

    def stop(self, grace_seconds: float = 10) -> None:
        """Ask the child to end, and then kill whatever is left of it and its descendants."""
        try:
            # Not the whole group: Prefect's runner passes it on, and a second one would cut a run's clean-up.
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(grace_seconds)
        finally:
            # macOS answers with a permission error when only a zombie is left.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()


class WorkerProcess(Child):
    """A child that runs serve.py, and takes its calls from the pipe or socket `descriptor`."""

    def __init__(self, descriptor: int, log: Path, limits: ResourceLimits = NO_LIMITS) -> None:
        # TensorFlow writes a file for each function that it traces, and removes none when it is killed.
        self._temporary = tempfile.TemporaryDirectory(prefix="trainshed-", ignore_cleanup_errors=True)
        worker_home = limits.home or home()
        # TensorFlow would take all of a GPU's memory at once, whichever code opens a model.
        defaults = TUNING | default_thread_limits() | {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        environment = {
            **{name: value for name, value in defaults.items() if name not in os.environ},
            **dict.fromkeys(THREAD_LIMITS if limits.threads else (), str(limits.threads)),
            "TRAINSHED_HOME": str(worker_home),
            "KERAS_BACKEND": "tensorflow",
            # A user's keras.json could change the float type or the channel order behind the cache's back.
            "KERAS_HOME": str(cache_folder(worker_home) / "keras"),
            "MPLCONFIGDIR": str(cache_folder(worker_home) / "matplotlib"),
            "TORCHINDUCTOR_CACHE_DIR": str(cache_folder(worker_home) / "compiled"),
            "TMPDIR": self._temporary.name,
        }
        super().__init__(
            "trainshed.workers.serve",
            str(descriptor),
            log=log,
            environment=environment,
            pass_fds=[descriptor],
        )
        # This comes before the worker has started any thread that computes.
        if limits.cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(self.process.pid, limits.cores)

    def stop(self, grace_seconds: float = 0) -> None:
        """Kill it at once. It has nothing to save, and TensorFlow's server ignores a request to end."""
        super().stop(grace_seconds)
        self._temporary.cleanup()


class Worker:
    """A local worker. It starts on the first call and stays warm, so a run imports the framework once."""

    def __init__(self, log: Path, name: str = "The worker", limits: ResourceLimits = NO_LIMITS) -> None:
        self.log = log
        self.limits = limits
        self.name = name
        self.log_hint = f"Its log is {log}"
        self._live: tuple[WorkerProcess, Connection] | None = None

    @property
    def connection(self) -> Connection:
        if self._live is None:
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                self._live = WorkerProcess(theirs.fileno(), self.log, self.limits), ours
        return self._live[1]

    def exit_status(self) -> int | None:
        return self._live[0].process.wait() if self._live else None

    def close(self) -> None:
        if self._live:
            child, connection = self._live
            self._live = None
            child.stop()
            connection.close()


class ForkedWorker(Worker):
    """A fork of a worker that had made its imports and nothing else. It ends with that worker.

    Once it is closed or `is_alive` says no, a new process takes its place.
    """

    def __init__(self, log: Path, connection: Connection, is_alive: Callable[[], bool]) -> None:
        super().__init__(log)
        self._fork, self._is_alive = connection, is_alive

    @property
    def connection(self) -> Connection:
        return self._fork if not self._fork.closed and self._is_alive() else super().connection

    def close(self) -> None:
        self._fork.close()
        super().close()
