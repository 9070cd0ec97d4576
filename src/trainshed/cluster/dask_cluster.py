"""Joins an existing Dask cluster, and checks that its workers can stand in for this machine's."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import distributed
from prefect_dask import DaskTaskRunner

from trainshed.cluster.crew import Spawn
from trainshed.cluster.dask_relay import look_around, relay
from trainshed.cluster.dask_worker import DaskWorker
from trainshed.cluster.remote import check_same_code
from trainshed.errors import InputError, RunError
from trainshed.store.code import fingerprint
from trainshed.store.home import home
from trainshed.workers.allowance import Allowance

SECONDS_TO_CONNECT = 10


@dataclass(frozen=True)
class DaskCluster:
    client: distributed.Client
    threads: dict[str, int]  # By Dask worker.
    has_gpus: bool
    timeout: float

    def lanes(self, cpus_per_trial: int | None, trials_per_gpu: int) -> list[Spawn]:
        """Each holds one of Dask's threads. The first ones are on different Dask workers."""
        fewest = min(self.threads.values())
        each = cpus_per_trial or max(fewest // (trials_per_gpu if self.has_gpus else 1), 1)
        counts = {host: threads // each for host, threads in self.threads.items()}
        if not any(counts.values()):
            raise InputError(f"search.cpus_per_trial={each} is more than any Dask worker's threads.")
        allowance = Allowance(threads=each, home=home())
        return [
            functools.partial(DaskWorker, self.client, host, allowance, self.timeout)
            for turn in range(trials_per_gpu if self.has_gpus else max(counts.values()))
            for host, count in counts.items()
            if turn < count
        ]


@contextmanager
def dask_cluster(
    address: str, modules: Sequence[str], folders: Sequence[Path], timeout: float
) -> Iterator[DaskCluster]:
    with ExitStack() as stack:
        options = {"timeout": SECONDS_TO_CONNECT, "set_as_default": False}
        try:
            client = stack.enter_context(DaskTaskRunner(address=address, client_kwargs=options)).client
        except (OSError, ValueError) as error:
            raise InputError(f"search.dask={address}: no Dask scheduler answers there.") from error
        try:
            client.wait_for_workers(1, timeout)
        except TimeoutError:
            raise RunError(f"The Dask cluster at {address} had no worker within {timeout:g} s.") from None
        gpus = _check_workers(client, [relay.__module__, "trainshed.workers.serve", *modules], list(folders))
        yield DaskCluster(client, dict(sorted(client.nthreads().items())), gpus > 0, timeout)


def _check_workers(client: distributed.Client, modules: list[str], folders: list[Path]) -> int:
    """Returns the number of GPUs that each of them sees."""
    with tempfile.NamedTemporaryFile(dir=home(), prefix=".shared-") as marker:
        try:
            answers = client.run(look_around, Path(marker.name), modules, folders)
        except ImportError as error:
            raise InputError(
                f"Install trainshed with its dask extra on every Dask worker: {error}."
            ) from None
    ours = fingerprint(modules, folders)
    for host, (sees_home, theirs, _) in answers.items():
        if not sees_home:
            raise InputError(
                f"The Dask worker {host} does not see {home()}. Set TRAINSHED_HOME to a folder that every "
                "Dask worker has under the same path."
            )
        check_same_code(f"The Dask worker {host}", ours, theirs)
    gpus = {host: count for host, (_, _, count) in answers.items()}
    if len(set(gpus.values())) > 1:
        each = ", ".join(f"{host} sees {count}" for host, count in gpus.items())
        raise InputError(f"The Dask workers must see the same number of GPUs, but {each}.")
    return int(max(gpus.values()))
