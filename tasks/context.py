"""The `context` task: checks the strategy against the machines, and chooses the devices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.engines import planning
from trainshed.errors import RunError, list_some
from trainshed.events import Note, emit, warn
from trainshed.formatting import write_table
from trainshed.records import REPORT, Devices, Framework, Machine
from trainshed.runtime.task import Job, cached_task
from trainshed.workers.calls import LostWorker
from trainshed.workers.hardware import cuda_installation, visible_hardware
from trainshed.workers.remote import remote_speed_digest
from trainshed.workers.strategies import Parallelism, ParallelSettings, StrategySettings
from trainshed.workers.torchrun import current_launch

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun


@dataclass(frozen=True)
class Engine:
    """What `context` needs to know of a framework, without importing it."""

    section: str  # The config's section that holds its strategy.
    diagnostics: str  # The module that surveys a machine and tests its devices.
    plan: Callable[..., Devices]
    warn_about_devices: Callable[..., None]
    wants_gpus: Callable[..., bool]
    on_cpu: str  # The override that keeps a job off the GPUs.


KERAS = Engine(
    "strategy",
    "trainshed.engines.keras.diagnostics",
    planning.plan_devices,
    planning.warn_about_devices,
    planning.wants_gpus,
    "strategy.devices=CPU",
)
PYTORCH = Engine(
    "parallel",
    "trainshed.engines.torch.diagnostics",
    planning.plan_ranks,
    planning.warn_about_ranks,
    planning.ranks_want_gpus,
    "parallel.device=cpu",
)
ENGINES = {StrategySettings: KERAS, ParallelSettings: PYTORCH}
BY_FRAMEWORK: dict[Framework, Engine] = {"keras": KERAS, "torch": PYTORCH}


def warn_of_unusable_gpus(machines: Sequence[Machine]) -> None:
    """Emit each different warning once. It names its workers unless all of them have it."""
    for text in dict.fromkeys(machine.gpu_warning for machine in machines if machine.gpu_warning):
        ranks = [str(rank) for rank, machine in enumerate(machines) if machine.gpu_warning == text]
        warn(text if len(ranks) == len(machines) else f"Worker {list_some(ranks, 8)}: {text}")


def _key(strategy: Parallelism | None, batch_size: int | None, precision: str) -> Key:
    if strategy is None:
        return Key(code=[planning.__name__])
    engine = ENGINES[type(strategy)]
    return Key(
        settings={
            engine.section: strategy.model_dump(exclude={"ipu_config"}),
            "train": {"batch_size": batch_size, "precision": precision},
        },
        inputs={
            "the visible hardware": digest_of(
                [visible_hardware(), cuda_installation(), bool(current_launch())]
            )
        },
        code=[engine.plan.__module__, engine.diagnostics],
    )


def _is_outdated(run: "TrackedRun | None", stored: Devices, **_: object) -> str | None:
    """Say why the devices may have changed. A host that is down is no reason, as a cached run needs none."""
    if current_launch():
        return "torchrun may have brought other hosts"
    speeds = [remote_speed_digest(host) for host in stored.hosts[1:]] if run else []
    for host, speed, machine in zip(stored.hosts[1:], speeds, stored.machines[1:], strict=False):
        if speed not in (None, machine.speed):
            return f"the hardware of {host} changed"
    # No key could cover every way to fix a machine, so only the framework can tell.
    if any(machine.gpu_warning for machine in stored.machines) and None not in speeds:
        if not run:
            warn_of_unusable_gpus(stored.machines)
        return "a GPU was unusable last time"
    return None


def _log(run: "TrackedRun", devices: Devices, **_: object) -> None:
    run.set_tags({"devices": devices.describe()})


@cached_task(_key, is_outdated=_is_outdated, log=_log)
def context(job: Job, strategy: Parallelism | None, batch_size: int | None, precision: str) -> Devices:
    """Check the strategy against the machines, and test that the devices compute and exchange values."""
    if strategy is None:  # The problem has no framework, so there is none to load and ask.
        return planning.plan_plain()
    engine = ENGINES[type(strategy)]
    machines = job.workers.fresh(strategy).call_each(
        f"{engine.diagnostics}:describe_machine", with_gpus=engine.wants_gpus(strategy)
    )
    warn_of_unusable_gpus(machines)  # Before the plan, which may fail for lack of them.
    devices = engine.plan(strategy, machines, batch_size, precision)
    engine.warn_about_devices(strategy, devices)
    try:
        by_worker = job.workers.on(devices).call_each(f"{engine.diagnostics}:verify_devices", devices=devices)
    except RunError as error:
        if not devices.gpus or isinstance(error, LostWorker):
            raise
        raise RunError(
            f"The first computation on the GPUs failed. {error}\n`nvidia-smi` shows whether they are busy, "
            f"and `trainshed doctor` tests them. To use the CPU, set {engine.on_cpu}."
        ) from None
    if engine is PYTORCH and not devices.gpus and any(machine.gpu_warning for machine in machines):
        job.workers.close()  # They have started a CUDA that is of no use. New ones will not see it.
    rows = [row for rows in by_worker for row in rows]
    write_table(job.out / REPORT, "placement", rows)
    places = (row["product on"] + (f" at {row['worker']}" if len(by_worker) > 1 else "") for row in rows)
    emit(Note(f"{devices.describe()}; a test computation passed on {list_some(places, 4)}"))
    return devices
