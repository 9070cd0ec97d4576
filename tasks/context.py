from typing import TYPE_CHECKING

from trainshed.artifacts import write_table
from trainshed.cluster.remote import speed_of
from trainshed.engines.hardware import hardware_in_sight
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

SURVEY = "trainshed.engines.keras.devices"
PROOF = "trainshed.engines.keras.proof"


def _key(strategy: StrategySettings, batch_size: int | None, precision: str) -> Key:
    return Key(
        settings={
            "strategy": strategy.model_dump(),
            "train": {"batch_size": batch_size, "precision": precision},
        },
        inputs={"the hardware in sight": digest_of(hardware_in_sight())},
        code=[plan_devices.__module__, SURVEY, PROOF],
    )


def _is_outdated(run: "TrackedRun | None", stored: Devices, **_: object) -> str | None:
    """A host that is away changes nothing: a run with all else cached does not need it."""
    for host, machine in zip(stored.hosts[1:] if run else (), stored.machines[1:], strict=False):
        if speed_of(host) not in (None, machine.speed):
            return f"the hardware of {host} changed"
    return None


def _log(run: "TrackedRun", devices: Devices, **_: object) -> None:
    run.set_tags({"devices": devices.describe()})


@cached_task(_key, is_outdated=_is_outdated, log=_log)
def context(job: Job, strategy: StrategySettings, batch_size: int | None, precision: str) -> Devices:
    """Hold the strategy against the machines, and prove that the devices compute and exchange values."""
    machines = job.workers.unset(strategy).call_each(f"{SURVEY}:survey")
    devices = plan_devices(strategy, machines if strategy.hosts else machines[:1], batch_size, precision)
    caution_about(strategy, devices)
    by_worker = job.workers.on(devices).call_each(f"{PROOF}:prove_devices", devices=devices)
    rows = [row for rows in by_worker for row in rows]
    write_table(job.out / REPORT, "placement", rows)
    places = (row["product on"] + (f" at {row['worker']}" if len(by_worker) > 1 else "") for row in rows)
    emit(Note(f"{devices.describe()}; a product and a variable are right on {some_of(places, 4)}"))
    return devices
