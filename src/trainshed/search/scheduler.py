"""Divides the machine into slots, and keeps each slot busy with a trial on a thread of its own."""

import contextvars
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

from trainshed.errors import InputError
from trainshed.events import cancellable
from trainshed.records import Devices
from trainshed.search.space import Point, SearchSettings, Space, count_points, grid
from trainshed.search.trials import Trial
from trainshed.workers.strategies import StrategySettings

Pruner = Callable[[Trial], str | None]  # Returns why a running trial should be pruned, or None.
Slot = TypeVar("Slot")

MAX_CPU_SLOTS = 8  # The default limit, since each slot holds a framework in memory.


class Proposer:
    """Chooses each trial's point and pruner.

    A trial learns only from the trials that are a fixed lag before it, so timing does not change the search.
    """

    def __init__(self, space: Space, settings: SearchSettings, slots: int) -> None:
        self.space, self.settings = space, settings
        self.total = count_trials(space, settings)
        self.points: list[Point] = []
        self._grid = grid(space)
        # The lag is long enough that a slot seldom waits for a slow trial in another.
        self._lag = 2 * slots - 1 if settings.sampler == "tpe" or settings.prune else self.total

    def propose(self, finished: Mapping[int, Trial]) -> tuple[int, Point, Pruner | None] | None:
        """Return the next trial's number, point and pruner.

        Return None when all are proposed, or when the next one must wait for a running trial.
        """
        number = len(self.points) + 1
        known = range(1, number - self._lag + 1)
        if number > self.total or not all(earlier in finished for earlier in known):
            return None
        history = [finished[earlier] for earlier in known]
        point = self._next_point(history)
        self.points.append(point)
        return number, point, self._pruner(history)

    def _next_point(self, history: Sequence[Trial]) -> Point:
        if self.settings.sampler == "grid":
            return next(self._grid)
        from trainshed.search.sampling import sample  # A grid does not wait for Optuna's import.

        return sample(self.space, self.settings, history, self.points)

    def _pruner(self, history: Sequence[Trial]) -> Pruner | None:
        if not self.settings.prune:
            return None
        from trainshed.search.sampling import median_pruner

        return median_pruner(self.settings, history)


@dataclass(frozen=True)
class Resources:
    """The cores and GPUs of one slot."""

    cpus: tuple[int, ...]
    gpus: tuple[int, ...]


def count_trials(space: Space, settings: SearchSettings) -> int:
    points = count_points(space)
    return int(points if settings.sampler == "grid" else min(settings.trials, points))


def allocate_slots(
    settings: SearchSettings, strategy: StrategySettings, devices: Devices, cpus: list[int]
) -> list[Resources]:
    """Return each slot's resources.

    A trial's number of cores follows from the machine alone, because it can change the rounding.
    """
    width = len(devices.gpus)
    if devices.hosts:
        groups = [devices.gpus]  # Every trial needs all the hosts.
    elif not width:
        groups = [()] * (len(cpus) if settings.cpus_per_trial else min(len(cpus), MAX_CPU_SLOTS))
    elif isinstance(strategy.devices, list):
        groups = [devices.gpus] * settings.trials_per_gpu
    else:
        starts = range(0, len(devices.machines[0].gpus) - width + 1, width)
        groups = [tuple(range(start, start + width)) for start in starts] * settings.trials_per_gpu
    cores = settings.cpus_per_trial or max(len(cpus) // len(groups), 1)
    if cores > len(cpus):
        raise InputError(f"search.cpus_per_trial={cores} is more than the {len(cpus)} core(s) that are here.")
    # A GPU is not left idle for lack of a core, unless the user has said how many a trial needs.
    count = min(len(groups), len(cpus) // cores) if settings.cpus_per_trial else len(groups)
    return [
        Resources(tuple(cpus[(slot * cores + core) % len(cpus)] for core in range(cores)), groups[slot])
        for slot in range(count)
    ][: settings.parallel]


def run_trials(
    proposer: Proposer,
    slots: Sequence[Slot],
    run: Callable[[Slot, int, Point, Pruner | None], Trial],
    capacity: Callable[[], int],
) -> list[Trial]:
    """Run all trials in the slots, and return them by number.

    Ctrl-C, or an error that `run` lets out, stops all the others. `capacity` returns how many can run right
    now, since a cluster may lose workers.
    """
    free = list(reversed(slots))  # Slots with warm workers are at the end, and are taken first.
    running: dict[Future[Trial], Slot] = {}
    finished: dict[int, Trial] = {}
    stopping = threading.Event()

    def raise_if_stopping() -> None:
        if stopping.is_set():
            raise KeyboardInterrupt

    with ThreadPoolExecutor(len(slots)) as threads, cancellable(raise_if_stopping):
        try:
            while len(finished) < proposer.total:
                while free and len(running) < max(capacity(), 1) and (proposal := proposer.propose(finished)):
                    slot = free.pop()
                    trial_in_slot = functools.partial(run, slot, *proposal)
                    running[threads.submit(contextvars.copy_context().run, trial_in_slot)] = slot
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    trial = future.result()
                    free.insert(0 if trial.status == "failed" else len(free), running.pop(future))
                    finished[trial.number] = trial
        finally:
            stopping.set()
    return [finished[number] for number in sorted(finished)]
