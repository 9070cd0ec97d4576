"""Runs a Python program, and notes its time and memory. Linux only.

Memory is a process's own pages (RssAnon), which leaves mapped files out. It is sampled, so a short peak can
be missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from trainshed.deployments.servers import QUIET_ENVIRONMENT

WORKER = "trainshed.workers.serve"


@dataclass
class Watched:
    seconds: float = 0
    output: str = ""
    # Peaks, in MB.
    own: float = 0
    largest_worker: float = 0
    together: float = 0  # With all its descendants.

    @property
    def result(self) -> Any:
        return json.loads(self.output.splitlines()[-1])


def watched(
    home: Path,
    *arguments: object,
    sample_seconds: float = 0.25,
    python: object = sys.executable,
    environment: Mapping[str, str] = {},
) -> Watched:
    """`home` takes all that trainshed or Prefect stores."""
    # Without the user's own servers, which would keep these runs.
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW", "PREFECT"))
    }
    home.mkdir(parents=True, exist_ok=True)
    homes = {"TRAINSHED_HOME": str(home), "PREFECT_HOME": str(home / "prefect")}
    environment = {**inherited, **QUIET_ENVIRONMENT, **homes, **environment}
    seen, has_ended = Watched(), threading.Event()

    def sample(process: psutil.Process) -> None:
        while not has_ended.wait(sample_seconds):
            with suppress(psutil.Error, OSError):  # One of them has just ended.
                own = _megabytes(process)
                others = {child: _megabytes(child) for child in process.children(recursive=True)}
                workers = [size for child, size in others.items() if WORKER in child.cmdline()]
                seen.own, seen.together = max(seen.own, own), max(seen.together, own + sum(others.values()))
                seen.largest_worker = max([seen.largest_worker, *workers])

    # Files and not pipes, which a server that is slow to end would hold open.
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        line, started = [*map(str, (python, *arguments))], time.perf_counter()
        process = subprocess.Popen(line, stdout=output, stderr=log, env=environment, cwd=home)
        threading.Thread(target=sample, args=(psutil.Process(process.pid),), daemon=True).start()
        status = process.wait()
        seen.seconds = time.perf_counter() - started
        has_ended.set()
        output.seek(0)
        log.seek(0)
        if status:
            sys.exit(f"{' '.join(line)} failed:\n{log.read()}")
        seen.output = output.read()
    return seen


def _megabytes(process: psutil.Process) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) * 1024 / 1e6
