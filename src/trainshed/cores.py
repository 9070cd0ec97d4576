"""Counts the cores that a worker may use, given its container's CPU quota and its part of the machine."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

THREAD_LIMITS = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
PROCESS = Path("/proc/self")


@dataclass(frozen=True)
class ResourceLimits:
    """The threads and cores that one worker may use."""

    threads: int | None = None
    cores: tuple[int, ...] = ()
    home: Path | None = None  # The run's home, if the worker's parent has another.


NO_LIMITS = ResourceLimits()


def visible_cores() -> list[int]:
    """Return the cores that this process may run on. A quota may allow less: see `count_cores`."""
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def count_cores() -> int:
    """Return how many cores this process can keep busy."""
    return min(len(visible_cores()), math.ceil(cpu_quota() or len(visible_cores())))


def default_thread_limits() -> dict[str, str]:
    """Return the variables that hold the frameworks to the quota. Each would start a thread for each core."""
    count = count_cores()
    return dict.fromkeys(THREAD_LIMITS, str(count)) if count < len(visible_cores()) else {}


def cpu_quota() -> float | None:
    """Return the tightest quota of this process's cgroup and of those above it, in cores."""
    quotas = []
    for folder in _cgroup_folders():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # Versions 2 and 1.
            with suppress(OSError, ValueError):  # No quota is a missing file, "max" or -1.
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    quotas.append(quota / period)
    return min(quotas, default=None)


def _cgroup_folders() -> Iterator[Path]:
    try:
        memberships = os.fsdecode((PROCESS / "cgroup").read_bytes()).splitlines()
        mounts = os.fsdecode((PROCESS / "mountinfo").read_bytes()).splitlines()
    except OSError:
        return
    groups = {}
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in mounts:
        root, mount_point = line.split()[3:5]
        if group := groups.get(line.partition(" - ")[2].partition(" ")[0]):
            # A container may have only its own cgroup mounted, under the name that the host gives it.
            inside = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount_point, part) for part in (inside, *inside.parents))
