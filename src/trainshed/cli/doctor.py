"""`trainshed doctor` and `trainshed install-cuda`: check and set up what the frameworks can use."""

import platform
import sys
from argparse import Namespace
from collections import Counter
from importlib.metadata import version

from trainshed.cli.printing import print_rows
from trainshed.cores import cpu_quota
from trainshed.engines.cuda import INSTALL, install_cuda, overwritten_wheels
from trainshed.errors import RunError
from trainshed.formatting import printable
from trainshed.tasks.context import ENGINES
from trainshed.workers.group import temporary_workers
from trainshed.workers.hardware import describe_processor, visible_hardware
from trainshed.workers.strategies import Parallelism, ParallelSettings, StrategySettings


def doctor_command(options: Namespace) -> None:
    print_rows(_describe_machine())
    rows, problems = [], []
    if overwritten := overwritten_wheels():
        problems.append(f"Other wheels have overwritten PyTorch's {', '.join(overwritten)}. {INSTALL}")
    for name, library, defaults in (
        ("TensorFlow", "tensorflow", StrategySettings(name="one_device")),
        ("PyTorch", "torch", ParallelSettings()),
    ):
        try:
            found, problem = _try_framework(library, defaults)
        except RunError as error:
            found, problem = "fails", f"{name} fails: {' '.join(str(error).splitlines())}"
        rows.append((name, version(library), found))
        if problem:
            problems.append(problem)
    print()
    print_rows(rows)
    print()
    for problem in problems:
        print(f"Warning: {printable(problem)}", flush=True)
    if problems:
        raise RunError(f"{len(problems)} problem(s) found.")
    print("No problems found.")


def install_cuda_command(options: Namespace) -> None:
    for line in install_cuda():
        print(line, file=sys.stderr)
    print("The CUDA libraries are installed. `trainshed doctor` tests them.")


def _describe_machine() -> list[tuple[str, str]]:
    hardware, quota = visible_hardware(), cpu_quota()
    rows = [
        ("Machine", f"{hardware['machine']}, Python {platform.python_version()}"),
        ("CPU", describe_processor() + (f", by a quota of {quota:g}" if quota else "")),
    ]
    for line, count in Counter((hardware["GPUs"] or "").splitlines()).items():
        gpu, _, driver = line.rpartition(", ")
        rows.append(("NVIDIA GPUs", f"{count} x {gpu}, driver {driver}"))
    if not hardware["GPUs"]:
        rows.append(("NVIDIA GPUs", hardware["driver error"] or "none"))
    if (chosen := hardware["CUDA_VISIBLE_DEVICES"]) is not None:
        rows.append(("Environment", f"CUDA_VISIBLE_DEVICES={chosen}"))
    return rows


def _try_framework(library: str, defaults: Parallelism) -> tuple[str, str]:
    """Compute on the device that a run would get. Return what the framework can use, and any problem."""
    engine = ENGINES[type(defaults)]
    with temporary_workers(f"doctor-{library}", {}) as workers:
        machine = workers.any().call(f"{engine.diagnostics}:describe_machine")
        devices = engine.plan(defaults, [machine], None, "auto")
        workers.on(devices).call(f"{engine.diagnostics}:verify_devices", devices=devices)
    gpus = Counter(gpu.name for gpu in machine.gpus)
    usable = ", ".join(f"{count} x {name}" for name, count in gpus.items()) or "the CPU only"
    return f"can use {usable}, and trains in {devices.precision}", machine.gpu_warning
