"""What a worker may use, where several share a machine."""

from dataclasses import dataclass
from pathlib import Path

THREAD_LIMITS = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")


@dataclass(frozen=True)
class Allowance:
    threads: int | None = None
    cores: tuple[int, ...] = ()
    home: Path | None = None  # The run's, where the worker's parent has another.


EVERYTHING = Allowance()
