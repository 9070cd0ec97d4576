"""Child processes that cannot outlive this one."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from trainshed.store.home import home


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
                [sys.executable, "-P", "-u", "-m", "trainshed.workers.tether", module, *arguments],
                stdin=subprocess.PIPE,  # The tether.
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
