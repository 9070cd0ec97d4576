"""Installs each framework's CUDA libraries apart from the other's, and explains why a GPU cannot be used."""

import importlib.util
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from trainshed.errors import InputError, RunError
from trainshed.workers.hardware import count_chosen_gpus, count_visible_gpus, visible_hardware
from trainshed.workers.tensorflow_import import cuda_folder

MIN_DRIVERS = {11: 450, 12: 525, 13: 580}  # By CUDA's major version.
INSTALL = "Run `trainshed install-cuda`."


def install_cuda() -> Iterator[str]:
    """Install what is missing or overwritten. Yields a line before each step, and none if all is there."""
    if sys.platform != "linux":
        raise InputError("CUDA's wheels are for Linux. On Windows use WSL; a Mac needs none.")
    release, _, build = metadata.version("torch").partition("+")
    if build == "cpu":
        yield f"Replacing the CPU build of PyTorch {release} with its CUDA build, which is several GB."
        _pip_install(f"torch==={release}")  # The CPU build would satisfy ==.
    if overwritten := overwritten_wheels():
        yield f"Restoring PyTorch's {', '.join(overwritten)}, which other wheels overwrote."
        _pip_install("--force-reinstall", "--no-deps", *overwritten)
    folder, wanted = cuda_folder(), tensorflow_requirements()
    if not _satisfies(folder, wanted):
        yield f"Installing TensorFlow's CUDA libraries into {folder}, which takes 5 GB."
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}-") as scratch:
            # Moved in whole, so that an interrupted download leaves nothing that looks installed.
            _pip_install("--target", f"{scratch}/new", "--no-warn-conflicts", *map(str, wanted))
            shutil.rmtree(folder, ignore_errors=True)
            Path(scratch, "new").rename(folder)
    if wanted:
        _link_for_other_programs(folder)


def tensorflow_requirements() -> list[Requirement]:
    """Return the wheels of the installed TensorFlow's `and-cuda` extra."""
    if platform.machine() != "x86_64":  # Its other builds have no CUDA code.
        return []
    wanted = []
    for each in map(Requirement, metadata.requires("tensorflow") or []):
        if each.marker and each.marker.evaluate({"extra": "and-cuda"}) and not each.marker.evaluate():
            wanted.append(Requirement(f"{each.name}{each.specifier}"))
    return wanted


def overwritten_wheels() -> list[str]:
    """Return PyTorch's NVIDIA wheels whose libraries have changed, as under `tensorflow[and-cuda]`."""
    names = {canonicalize_name(Requirement(each).name) for each in metadata.requires("torch") or []}
    return [
        f"{wheel.name}=={wheel.version}"
        for name in sorted(names)
        if name.startswith("nvidia-")
        for wheel in metadata.distributions(name=name)
        if not _is_intact(wheel)
    ]


def describe_unusable_gpus(framework: str, usable: int, cuda: int | None, cause: str) -> str:
    """Return a warning, or "" if the framework can use every visible GPU.

    `cuda` is the major version that it was built for. `cause` is its own explanation, with the remedy.
    """
    hardware, listed = visible_hardware(), count_visible_gpus()
    if (error := hardware["driver error"]) and not usable and count_chosen_gpus() != 0:
        return (
            f"{framework} can use no GPU, because nvidia-smi fails: {error.rstrip('.')}. Restart the machine "
            "if its NVIDIA driver was updated, or else install the driver again."
        )
    if usable >= listed:
        return ""
    driver = re.search(r", (\d+)[\d.]*$", hardware["GPUs"] or "")
    if driver and int(driver[1]) < (needed := MIN_DRIVERS.get(cuda or 0, 0)):
        cause = (
            f"It is built for CUDA {cuda}, which needs driver {needed} or newer, and this one is "
            f"{driver[1]}. Update the driver, and run `trainshed install-cuda`."
        )
    elif not cause:
        cause = "CUDA does not offer it. Check CUDA_VISIBLE_DEVICES, and your access to /dev/nvidia*."
    return f"The NVIDIA driver lists {listed} GPU(s), and {framework} can use {usable or 'none'}. {cause}"


def _is_intact(wheel: metadata.Distribution) -> bool:
    # Not `wheel.files`, which from Python 3.12 on leaves out those that are missing.
    for line in (wheel.read_text("RECORD") or "").splitlines():
        name, _, size = line.rsplit(",", 2)
        file = Path(str(wheel.locate_file(name)))
        if size and ".so" in file.suffixes and not (file.is_file() and file.stat().st_size == int(size)):
            return False
    return True


def _satisfies(folder: Path, wanted: list[Requirement]) -> bool:
    found = {
        canonicalize_name(each.name): each.version for each in metadata.distributions(path=[str(folder)])
    }
    return all(
        (version := found.get(canonicalize_name(each.name))) and version in each.specifier for each in wanted
    )


def _link_for_other_programs(folder: Path) -> None:
    """Let a served model find them. TensorFlow looks beside site-packages before it looks inside."""
    link = folder.with_name("nvidia")
    # Outside a virtual environment that folder is on sys.path, where PyTorch would find them too.
    if sys.prefix != sys.base_prefix and not link.is_symlink() and not link.exists():
        link.symlink_to(Path(folder.name, "nvidia"))


def _pip_install(*arguments: str) -> None:
    if not importlib.util.find_spec("pip"):
        raise RunError(f"This environment has no pip. Add it with `{sys.executable} -m ensurepip`.")
    if subprocess.run([sys.executable, "-P", "-m", "pip", "install", "--quiet", *arguments]).returncode:
        raise RunError("pip failed, and has said why above. `trainshed install-cuda` goes on from there.")
    importlib.invalidate_caches()
