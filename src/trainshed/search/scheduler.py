"""Keeps every lane busy with a trial, each on a thread of its own."""

import contextvars
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

from trainshed.errors import InputError
from trainshed.events import interruptible
from trainshed.records import Devices
from trainshed.search.space import Point, SearchSettings, Space, grid, size_of
from trainshed.search.trials import Trial
from trainshed.workers.strategies import StrategySettings

Pruner = Callable[[Trial], str | None]  # Says why a running trial is hopeless, if it is.

Slot = TypeVar("Slot")

MAX_CPU_SLOTS = 8  # By default. Each holds a framework in memory.


class Proposer:
    def __init__(self, space: Space, settings: SearchSettings, slots: int) -> None:
        self.space, self.settings = space, settings
        self.total = count_trials(space, settings)
        self.points: list[Point] = []
        self._grid = grid(space)
        # Far enough back that a lane seldom waits for a slow trial on another.
        self._lag = 2 * slots - 1 if settings.sampler == "tpe" or settings.prune else self.total

    def propose(self, finished: Mapping[int, Trial]) -> tuple[int, Point, Pruner | None] | None:
        """None when all are proposed, or when the next one waits for a trial that is running."""
        number = len(self.points) + 1
        known = range(1, number - self._lag + 1)
        if number > self.total or not all(earlier in finished for earlier in known):
            return None
        history = [finished[earlier] for earlier in known]
        point = self._next_point(history)
        self.points.append(point)
        return number, point, self._judge(history)

    def _next_point(self, history: Sequence[Trial]) -> Point:
        if self.settings.sampler == "grid":
            return next(self._grid)
        from trainshed.search.sampling import sample  # A grid does not wait for Optuna's import.

        return sample(self.space, self.settings, history, self.points)

    def _judge(self, history: Sequence[Trial]) -> Pruner | None:
        if not self.settings.prune:
            return None
        from trainshed.search.sampling import median_pruner

        return median_pruner(self.settings, history)


def count_trials(space: Space, settings: SearchSettings) -> int:
    return int(size_of(space) if settings.sampler == "grid" else min(settings.trials, size_of(space)))


def run_side_by_side(
    proposer: Proposer,
    slots: Sequence[Slot],
    run: Callable[[Slot, int, Point, Pruner | None], Trial],
    room: Callable[[], int],
) -> list[Trial]:
    """By number. Ctrl-C, or an error that `run` lets out, stops all the others.

    `room` says how many can run just now, where a cluster may lose workers.
    """
    free = list(reversed(slots))  # The warm ones are at the end, and are taken first.
    running: dict[Future[Trial], Slot] = {}
    finished: dict[int, Trial] = {}
    stopping = threading.Event()

    def stop_if_told() -> None:
        if stopping.is_set():
            raise KeyboardInterrupt

    with ThreadPoolExecutor(len(slots)) as threads, interruptible(stop_if_told):
        try:
            while len(finished) < proposer.total:
                while free and len(running) < max(room(), 1) and (proposal := proposer.propose(finished)):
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


@dataclass(frozen=True)
class Resources:
    cpus: tuple[int, ...]
    gpus: tuple[int, ...]


def divide_machine(
    settings: SearchSettings, strategy: StrategySettings, devices: Devices, cpus: list[int]
) -> list[Resources]:
    """A trial's number of cores follows from the machine alone, because it can change the rounding."""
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
    each = settings.cpus_per_trial or max(len(cpus) // len(groups), 1)
    if each > len(cpus):
        raise InputError(f"search.cpus_per_trial={each} is more than the {len(cpus)} core(s) that are here.")
    # A GPU is not left idle for lack of a core, unless the user has said how many a trial needs.
    count = min(len(groups), len(cpus) // each) if settings.cpus_per_trial else len(groups)
    return [
        Resources(tuple(cpus[(slot * each + core) % len(cpus)] for core in range(each)), groups[slot])
        for slot in range(count)
    ][: settings.parallel]
