from typing import TYPE_CHECKING

from trainshed.engines.hardware import hardware_in_sight
from trainshed.engines.settings import StrategySettings, TrainSettings
from trainshed.records import Devices
from trainshed.store.digests import digest_of
from trainshed.store.keys import Key
from trainshed.tasks.definition import Job, cached_task

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun

PLANNER = "trainshed.engines.keras.devices"


def _key(strategy: StrategySettings, train: TrainSettings) -> Key:
    return Key(
        settings={
            "strategy": strategy.model_dump(),
            "train": train.model_dump(include={"batch_size", "precision"}),
        },
        inputs={"the hardware in sight": digest_of(hardware_in_sight())},
        code=[PLANNER],
    )


def _log(run: "TrackedRun", devices: Devices, strategy: StrategySettings, train: TrainSettings) -> None:
    run.set_tags({"devices": devices.describe()})


@cached_task(_key, log=_log)
def context(job: Job, strategy: StrategySettings, train: TrainSettings) -> Devices:
    """Hold the strategy against the machine: which devices, real or simulated, and what precision."""
    devices: Devices = job.worker.call(
        f"{PLANNER}:plan_devices", strategy=strategy, batch_size=train.batch_size, precision=train.precision
    )
    return devices
