from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainshed.artifacts import write_table
from trainshed.cluster.remote import speed_of
from trainshed.cluster.torchrun import launch
from trainshed.engines.hardware import hardware_in_sight
from trainshed.engines.parallel import ParallelSettings
from trainshed.engines.parallel_planning import caution_about_ranks, plan_ranks
from trainshed.engines.planning import caution_about, plan_devices
from trainshed.engines.strategies import StrategySettings
from trainshed.errors import some_of
from trainshed.events import Note, emit
from trainshed.records import REPORT, Devices
from trainshed.store.digests import digest_of
from trainshed.store.keys import Key
from trainshed.tasks.definition import Job, cached_task

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun

Spread = StrategySettings | ParallelSettings


@dataclass(frozen=True)
class Engine:
    section: str
    package: str
    plan: Callable[..., Devices]
    caution_about: Callable[..., None]

    @property
    def survey(self) -> str:
        return f"{self.package}.devices"

    @property
    def proof(self) -> str:
        return f"{self.package}.proof"


KERAS = Engine("strategy", "trainshed.engines.keras", plan_devices, caution_about)
ENGINES = {
    StrategySettings: KERAS,
    ParallelSettings: Engine("parallel", "trainshed.engines.pytorch", plan_ranks, caution_about_ranks),
}


def _key(strategy: Spread, batch_size: int | None, precision: str) -> Key:
    engine = ENGINES[type(strategy)]
    return Key(
        settings={
            engine.section: strategy.model_dump(exclude={"ipu_config"}),
            "train": {"batch_size": batch_size, "precision": precision},
        },
        inputs={"the hardware in sight": digest_of([hardware_in_sight(), bool(launch())])},
        code=[engine.plan.__module__, engine.survey, engine.proof],
    )


def _is_outdated(run: "TrackedRun | None", stored: Devices, **_: object) -> str | None:
    """A host that is away changes nothing: a run with all else cached does not need it."""
    if launch():
        return "torchrun may have brought other hosts"
    for host, machine in zip(stored.hosts[1:] if run else (), stored.machines[1:], strict=False):
        if speed_of(host) not in (None, machine.speed):
            return f"the hardware of {host} changed"
    return None


def _log(run: "TrackedRun", devices: Devices, **_: object) -> None:
    run.set_tags({"devices": devices.describe()})


@cached_task(_key, is_outdated=_is_outdated, log=_log)
def context(job: Job, strategy: Spread, batch_size: int | None, precision: str) -> Devices:
    """Hold the strategy against the machines, and prove that the devices compute and exchange values."""
    engine = ENGINES[type(strategy)]
    machines = job.workers.unset(strategy).call_each(f"{engine.survey}:survey")
    devices = engine.plan(strategy, machines, batch_size, precision)
    engine.caution_about(strategy, devices)
    by_worker = job.workers.on(devices).call_each(f"{engine.proof}:prove_devices", devices=devices)
    rows = [row for rows in by_worker for row in rows]
    write_table(job.out / REPORT, "placement", rows)
    places = (row["product on"] + (f" at {row['worker']}" if len(by_worker) > 1 else "") for row in rows)
    emit(Note(f"{devices.describe()}; a product and a variable are right on {some_of(places, 4)}"))
    return devices
