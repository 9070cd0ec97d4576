"""Runs our workers on an existing Dask cluster, after checking that it can stand in for this machine."""

import multiprocessing
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import distributed
from prefect_dask import DaskTaskRunner

from trainshed.cache.home import home
from trainshed.cache.keys import fingerprint
from trainshed.cores import ResourceLimits
from trainshed.errors import InputError, RunError
from trainshed.workers.dask_relay import (
    HEARTBEAT_SECONDS,
    POLL_SECONDS,
    describe_dask_worker,
    relay,
)
from trainshed.workers.remote import check_same_code

SECONDS_TO_CONNECT = 10


class DaskWorker:
    """The handle of a worker on Dask. A thread moves messages between its pipe and two Dask queues."""

    def __init__(
        self,
        client: distributed.Client,
        host: str | None,
        limits: ResourceLimits,
        timeout: float,
        log: Path,
        name: str,
    ) -> None:
        self.client, self.host = client, host
        self.name = f"{name} for Dask"
        self.log_hint = f"Its log is {log}"
        self._timeout = timeout
        self._status: int | None = None
        self._calls, self._answers = distributed.Queue(client=client), distributed.Queue(client=client)
        self._task = client.submit(
            relay,
            self._calls,
            self._answers,
            log,
            limits,
            workers=host,
            allow_other_workers=host is not None,
            pure=False,
        )
        self.connection, theirs = multiprocessing.Pipe()
        self._pump = threading.Thread(target=self._pump_until_lost, args=(theirs,), daemon=True)
        self._pump.start()

    def exit_status(self) -> int | None:
        return self._status

    def close(self) -> None:
        self.connection.close()
        self._pump.join()

    def _pump_until_lost(self, run: Connection) -> None:
        # Closing the pipe is how the run learns of any failure here.
        with run, suppress(EOFError, OSError):
            try:
                self._pump_messages(run)
            finally:
                self._task.cancel()
                self._calls.close()
                self._answers.close()

    def _pump_messages(self, run: Connection) -> None:
        heard_at, started = time.monotonic(), False
        while time.monotonic() - heard_at < self._timeout:
            if run.poll(POLL_SECONDS):
                self._calls.put(run.recv_bytes())
            for _ in range(self._answers.qsize()):
                answer, heard_at = self._answers.get(), time.monotonic()
                if not isinstance(answer, str):
                    for message in answer:
                        run.send_bytes(message)
                elif started:  # Its Dask worker died, and another has started it anew, without the call.
                    return
                else:
                    self.host, self.name, started = answer, f"The worker on {answer}", True
            is_overdue = started and time.monotonic() - heard_at > 2 * HEARTBEAT_SECONDS
            if is_overdue and self.host not in self.client.nthreads():
                return
            if self._task.done():
                self._status = self._task.result() if self._task.status == "finished" else None
                return
        if not started:
            self.log_hint = (
                f"No Dask worker had a thread free within {self._timeout:g} s (strategy.timeout_seconds)."
            )


class DaskCluster:
    """Starts our workers on Dask's. Each holds one of Dask's threads for as long as it is warm."""

    def __init__(self, client: distributed.Client, has_gpus: bool, timeout: float) -> None:
        self.client, self.has_gpus, self.timeout = client, has_gpus, timeout
        self._workers: list[DaskWorker] = []
        self._placing = threading.Lock()
        self._threads_per_worker, self._max_per_host = 1, sys.maxsize

    def set_trial_size(self, cpus_per_trial: int | None, trials_per_gpu: int) -> None:
        """Set how many threads each of our workers gets, and how many of them fit on one Dask worker."""
        min_threads = min(self.client.nthreads().values())
        self._max_per_host = trials_per_gpu if self.has_gpus else sys.maxsize
        self._threads_per_worker = cpus_per_trial or max(
            min_threads // (trials_per_gpu if self.has_gpus else 1), 1
        )
        if not self.capacity():
            raise InputError(
                f"search.cpus_per_trial={cpus_per_trial} is more than any Dask worker's threads."
            )

    def capacity(self) -> int:
        """Return how many of our workers fit just now. Dask's workers come and go."""
        return sum(self._capacity_by_host().values())

    def spawn(self, log: Path, name: str) -> DaskWorker:
        """Start a worker on the Dask worker with the most free capacity."""
        with self._placing:
            self._workers = [worker for worker in self._workers if not worker.connection.closed]
            free = Counter(self._capacity_by_host()) - Counter(
                each.host for each in self._workers if each.host
            )
            host = max(free, key=lambda host: free[host], default=None)
            limits = ResourceLimits(threads=self._threads_per_worker, home=home())
            self._workers.append(DaskWorker(self.client, host, limits, self.timeout, log, name))
            return self._workers[-1]

    def _capacity_by_host(self) -> dict[str, int]:
        threads = self.client.nthreads()
        return {
            host: min(count // self._threads_per_worker, self._max_per_host)
            for host, count in threads.items()
        }


@contextmanager
def dask_cluster(
    address: str, modules: Sequence[str], folders: Sequence[Path], timeout: float
) -> Iterator[DaskCluster]:
    """Connect to the scheduler at `address`. Its workers must have our code for `modules`."""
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
        yield DaskCluster(client, gpus > 0, timeout)


def _check_workers(client: distributed.Client, modules: list[str], folders: list[Path]) -> int:
    """Check that Dask's workers have our home and code, and return how many GPUs each of them sees."""
    with tempfile.NamedTemporaryFile(dir=home(), prefix=".shared-") as marker:
        try:
            answers = client.run(describe_dask_worker, Path(marker.name), modules, folders)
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
