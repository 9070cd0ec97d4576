"""Describes the visible hardware without loading a framework."""

import os
import platform
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import psutil

from trainshed.cache.digests import digest_of
from trainshed.cores import THREAD_LIMITS, count_cores, cpu_quota, default_thread_limits
from trainshed.workers.tensorflow_import import cuda_folder

NO_DEVICES = 6  # nvidia-smi's exit status where the driver works, and this job was given no GPU.


def visible_hardware() -> dict[str, str | None]:
    """Return the platform and the GPUs, as the NVIDIA driver reports them."""
    gpus, error = _ask_driver()
    return {
        "machine": f"{platform.system()} {platform.machine()}",
        "GPUs": gpus,
        "driver error": error,
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }


def has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None


def count_visible_gpus() -> int:
    """Return how many of the driver's GPUs CUDA_VISIBLE_DEVICES leaves visible."""
    installed, chosen = len((_ask_driver()[0] or "").splitlines()), count_chosen_gpus()
    return installed if chosen is None else min(installed, chosen)


def count_chosen_gpus() -> int | None:
    """Return how many GPUs CUDA_VISIBLE_DEVICES names, or None if it is not set."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    return len([name for name in chosen.split(",") if name.strip() not in ("", "-1")])


def cuda_installation() -> list[str]:
    """Return what decides which CUDA libraries a framework finds. It is empty where there is no driver."""
    if not has_nvidia_driver():
        return []
    folders = Path(sysconfig.get_path("platlib")), cuda_folder()
    wheels = sorted(wheel.name for folder in folders for wheel in folder.glob("nvidia*.dist-info"))
    return [*wheels, os.environ.get("LD_LIBRARY_PATH", "")]


def describe_processor() -> str:
    named = re.search(r"model name\s*: (.*)", _system_file("/proc/cpuinfo"))
    cores = count_cores()
    return f"{cores} core{'' if cores == 1 else 's'} of {named[1] if named else platform.machine()}"


def speed_digest() -> str:
    """Return a digest of all that makes this machine faster or slower than another."""
    # With the defaults that a worker gets, so that it and its parent come to the same digest.
    variables = {**default_thread_limits(), **os.environ}
    return digest_of(
        [
            visible_hardware(),
            cuda_installation(),
            describe_processor(),
            cpu_quota(),
            round(psutil.virtual_memory().total / 2**30),
            [variables.get(name) for name in THREAD_LIMITS],
        ]
    )


def machine_identity() -> str:
    """Return an id that is equal for containers and network namespaces on one machine."""
    return digest_of(_system_file("/proc/sys/kernel/random/boot_id") or platform.node())


def _ask_driver() -> tuple[str | None, str | None]:
    """Return a line for each GPU, or else why nvidia-smi failed."""
    if not has_nvidia_driver():
        return None, None
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return None, getattr(error, "strerror", None) or "it does not answer"
    if answer.returncode == 0:
        return answer.stdout.strip(), None
    message = (answer.stdout + answer.stderr).strip().partition("\n")[0] or f"exit status {answer.returncode}"
    return None, None if answer.returncode == NO_DEVICES else message


def _system_file(path: str) -> str:
    return Path(path).read_text() if Path(path).exists() else ""
