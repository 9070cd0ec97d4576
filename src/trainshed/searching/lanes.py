"""Shares a machine out among the trials that run side by side."""

from dataclasses import dataclass

from trainshed.engines.strategies import StrategySettings
from trainshed.errors import InputError
from trainshed.records import Devices
from trainshed.searching.settings import SearchSettings

MOST_LANES_ON_CPUS = 8  # By default. Each holds a framework in memory.


@dataclass(frozen=True)
class Share:
    cpus: tuple[int, ...]
    gpus: tuple[int, ...]


def share_machine(
    settings: SearchSettings, strategy: StrategySettings, devices: Devices, cpus: list[int]
) -> list[Share]:
    """A trial's number of cores follows from the machine alone, because it can change the rounding."""
    width = len(devices.gpus)
    if devices.hosts:
        groups = [devices.gpus]  # Every trial needs all the hosts.
    elif not width:
        groups = [()] * (len(cpus) if settings.cpus_per_trial else min(len(cpus), MOST_LANES_ON_CPUS))
    elif isinstance(strategy.devices, list):
        groups = [devices.gpus] * settings.trials_per_gpu
    else:
        starts = range(0, len(devices.machines[0].gpus) - width + 1, width)
        groups = [tuple(range(start, start + width)) for start in starts] * settings.trials_per_gpu
    each = settings.cpus_per_trial or max(len(cpus) // len(groups), 1)
    if each > len(cpus):
        raise InputError(f"search.cpus_per_trial={each} is more than the {len(cpus)} core(s) that are here.")
    # A GPU is not left idle for lack of a core, unless the user has said how many a trial needs.
    count = min(len(groups), len(cpus) // each) if settings.cpus_per_trial else len(groups)
    return [
        Share(tuple(cpus[(lane * each + core) % len(cpus)] for core in range(each)), groups[lane])
        for lane in range(count)
    ][: settings.parallel]
