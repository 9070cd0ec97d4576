"""The hardware in sight, found without loading a framework."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import psutil

from trainshed.store.digests import digest_of
from trainshed.workers.allowance import THREAD_LIMITS


def hardware_in_sight() -> dict[str, str | None]:
    gpus = None
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, timeout=60)
        gpus = answer.stdout.strip() if answer.returncode == 0 else None
    return {
        "machine": f"{platform.system()} {platform.machine()}",
        "GPUs": gpus,
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }


def gpus_in_sight() -> int:
    hardware = hardware_in_sight()
    installed = len((hardware["GPUs"] or "").splitlines())
    if (chosen := hardware["CUDA_VISIBLE_DEVICES"]) is None:
        return installed
    return min(installed, len([name for name in chosen.split(",") if name.strip() not in ("", "-1")]))


def cores_in_sight() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def describe_processor() -> str:
    named = re.search(r"model name\s*: (.*)", _system_file("/proc/cpuinfo"))
    cores = len(cores_in_sight())
    return f"{cores} core{'' if cores == 1 else 's'} of {named[1] if named else platform.machine()}"


def speed_digest() -> str:
    """Of all that makes this machine quicker or slower than another."""
    return digest_of(
        [
            hardware_in_sight(),
            describe_processor(),
            _system_file("/sys/fs/cgroup/cpu.max"),  # A container's share of the cores.
            round(psutil.virtual_memory().total / 2**30),
            [os.environ.get(name) for name in THREAD_LIMITS],
        ]
    )


def machine_identity() -> str:
    """Equal for containers and network namespaces that share one machine."""
    return digest_of(_system_file("/proc/sys/kernel/random/boot_id") or platform.node())


def _system_file(path: str) -> str:
    return Path(path).read_text() if Path(path).exists() else ""
