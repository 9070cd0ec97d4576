"""Samples the CPU, memory and GPU use of a run, for MLflow's System metrics tab."""

import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from trainshed.cores import count_cores
from trainshed.events import Metrics

SECONDS_BETWEEN_SAMPLES = 10
GPU_QUERY = ["nvidia-smi", "--query-gpu=index,utilization.gpu,memory.used", "--format=csv,noheader,nounits"]


@contextmanager
def sampling_system_metrics(log: Callable[[list[Metrics]], None]) -> Iterator[None]:
    """Log samples while the block runs.

    MLflow's own monitor sees only the whole machine, and logs nothing for a short run.
    """
    sampler, stopped = _Sampler(log), threading.Event()

    def watch() -> None:
        while not stopped.wait(SECONDS_BETWEEN_SAMPLES):
            sampler.sample(_gpu_usage())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
        sampler.sample({})  # A run's end does not wait for the GPU's driver.


class _Sampler:
    def __init__(self, log: Callable[[list[Metrics]], None]) -> None:
        self._log, self._step = log, 0
        self._time, (self._cpu_seconds, _) = time.monotonic(), _process_usage()

    def sample(self, gpus: dict[str, float]) -> None:
        with suppress(Exception):  # A failed sample must not fail the run.
            now, (cpu_seconds, memory) = time.monotonic(), _process_usage()
            busy = (cpu_seconds - self._cpu_seconds) / (now - self._time) / count_cores()
            values = {
                "cpu_utilization_percentage": 100 * min(max(busy, 0), 1),
                "memory_usage_megabytes": memory / 1e6,
                **gpus,
            }
            self._log(
                [Metrics({f"system/{key}": round(each, 1) for key, each in values.items()}, self._step)]
            )
            self._time, self._cpu_seconds, self._step = now, cpu_seconds, self._step + 1


def _process_usage() -> tuple[float, int]:
    """Return the CPU seconds and the resident bytes of this process and its descendants."""
    seconds, memory, family = 0.0, 0, []
    with suppress(psutil.Error, OSError):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    for process in family:
        with suppress(psutil.Error, OSError):
            seconds += sum(process.cpu_times()[:4])  # With those of its children that have ended.
            memory += process.memory_info().rss
    return seconds, memory


def _gpu_usage() -> dict[str, float]:
    usage = {}
    with suppress(OSError, subprocess.TimeoutExpired):
        table = subprocess.run(GPU_QUERY, capture_output=True, timeout=5).stdout.decode(errors="replace")
        for index, busy, mebibytes in re.findall(r"^(\d+), (\d+), (\d+)$", table, re.MULTILINE):
            usage[f"gpu_{index}_utilization_percentage"] = float(busy)
            usage[f"gpu_{index}_memory_usage_megabytes"] = int(mebibytes) * 2**20 / 1e6
    return usage
