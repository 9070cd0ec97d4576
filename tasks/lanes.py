"""The workers and devices on which a search's trials run side by side."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from trainshed.cluster.pool import Workers
from trainshed.config.search import Search
from trainshed.engines.planning import plan_devices
from trainshed.events import Note, emit
from trainshed.problems import Step
from trainshed.records import Devices
from trainshed.searching.lanes import share_machine
from trainshed.tasks.context import KERAS, warn_of_unusable_gpus
from trainshed.tasks.definition import Unknown
from trainshed.workers.allowance import Allowance, cores_in_sight, count_cores
from trainshed.workers.worker import Worker


@dataclass(frozen=True)
class Lane:
    workers: Workers | None  # None in a dry run.
    devices: Devices


Lanes = tuple[list[Lane], Callable[[], int]]  # And how many of them can run just now.


@contextmanager
def open_lanes(search: Search, devices: Devices, own: Workers) -> Iterator[Lanes]:
    """No process starts until a trial needs it."""
    with ExitStack() as stack:
        on = _on_dask if search.settings.dask else _on_this_machine
        yield on(search, devices, own, stack)


def count_lanes(search: Search, devices: Devices | Unknown) -> int:
    """For a dry run, which asks no cluster."""
    if search.settings.dask or isinstance(devices, Unknown):
        return search.settings.parallel or 1
    return len(share_machine(search.settings, search.checked[0].strategy, devices, _cores()))


def _cores() -> list[int]:
    return cores_in_sight()[: count_cores()]


def _on_this_machine(search: Search, devices: Devices, own: Workers, stack: ExitStack) -> Lanes:
    shares = share_machine(search.settings, search.checked[0].strategy, devices, _cores())
    # Under a quota the cores are other containers' too, and all of them would crowd onto the first few.
    is_pinned = _cores() == cores_in_sight()
    lanes = []
    for number, share in enumerate(shares, 1):
        allowance = Allowance(len(share.cpus), share.cpus if is_pinned else ())
        spawn = functools.partial(Worker, allowance=allowance)
        # The run's own workers are the first lane, so that they are still warm for `evaluate`.
        workers = (
            own.respawning(spawn)
            if number == 1
            else stack.enter_context(closing(own.lane(f"lane{number}", spawn)))
        )
        # Prefect draws an edge from `context` only for the very record that it returned.
        same = share.gpus == devices.gpus
        lanes.append(Lane(workers, devices if same else devices.model_copy(update={"gpus": share.gpus})))
    gpus = f" and {len(devices.gpus)} GPU(s)" if devices.gpus else ""
    emit(Note(f"up to {len(lanes)} at a time, each on {len(shares[0].cpus)} core(s){gpus}"))
    return lanes, lambda: len(lanes)


def _on_dask(search: Search, devices: Devices, own: Workers, stack: ExitStack) -> Lanes:
    from trainshed.cluster.dask_cluster import dask_cluster  # An extra.

    settings, first = search.settings, search.checked[0]
    modules = [Step(first.data.problem, "fit").module, *{config.model.module for config in search.checked}]
    cluster = stack.enter_context(
        dask_cluster(str(settings.dask), modules, first.model.folders, first.strategy.timeout_seconds)
    )
    cluster.share_out(settings.cpus_per_trial, settings.trials_per_gpu)
    numbers = range(1, cluster.room() + 1)[: settings.parallel]
    pools = [stack.enter_context(closing(own.lane(f"lane{number}", cluster.spawn))) for number in numbers]
    if cluster.has_gpus or devices.gpus:  # Else they are this machine's kind of devices.
        machine = pools[0].unset().call(f"{KERAS.survey}:survey", with_gpus=KERAS.wants_gpus(first.strategy))
        warn_of_unusable_gpus([machine])
        devices = plan_devices(first.strategy, [machine], None, first.train.precision)
    emit(Note(f"up to {len(pools)} at a time, on Dask"))
    return [Lane(workers, devices) for workers in pools], cluster.room
