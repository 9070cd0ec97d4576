"""Groups of workers that run a function together, and a run's `Workers`, which keeps one group warm."""

import functools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

from trainshed.addresses import LOOPBACK
from trainshed.cache.home import log_file
from trainshed.errors import RunError
from trainshed.records import Devices, Layout
from trainshed.workers.calls import Call, LostWorker, Preload, WorkerHandle, call_each
from trainshed.workers.network import join_address
from trainshed.workers.process import ForkedWorker, Worker
from trainshed.workers.remote import RemoteWorker, connect
from trainshed.workers.shipping import ship
from trainshed.workers.strategies import TIMEOUT_SECONDS, ParallelSettings, StrategySettings
from trainshed.workers.torchrun import accept_followers, current_launch

NETWORK = "trainshed.workers.network"
# Nobody waits for a lone worker, and a library's long call can hold up its heartbeat.
LONE_TIMEOUT_FACTOR = 10

Spawn = Callable[[Path, str], WorkerHandle]  # Makes a worker, from its log and its name.


class WorkerGroup:
    """One job's workers, which all run the same function. The first is the chief, and is always local."""

    def __init__(
        self,
        log: Path,
        size: int,
        hosts: Sequence[str],
        timeout: float,
        rendezvous: bool,
        spawn: Spawn = Worker,
    ) -> None:
        """Set the workers up. With `rendezvous`, each gets a port and learns the others' addresses."""
        self.hosts = list(hosts)
        self.size = size
        self.set_timeout(timeout)
        self.closed = False
        self.environment: dict[str, str] = {}
        self.workers: list[WorkerHandle] = [
            spawn(log, f"Worker 0 ({hosts[0] if hosts else 'the chief'})" if size > 1 else "The worker")
        ]
        self.launched = current_launch()
        if not hosts and not self.launched:
            self.workers += [spawn(log.with_stem(f"{log.stem}-{n}"), f"Worker {n}") for n in range(1, size)]
        if rendezvous:
            with ExitStack() as on_failure:
                on_failure.callback(self.close)
                self._rendezvous(timeout)
                on_failure.pop_all()

    def set_timeout(self, timeout: float) -> None:
        self.timeout = timeout if self.size > 1 else LONE_TIMEOUT_FACTOR * timeout

    def call(self, function: str, **arguments: Any) -> Any:
        """Run "module:name" on every worker, and return what the chief returns."""
        return self.call_each(function, **arguments)[0]

    def call_each(self, function: str, **arguments: Any) -> list[Any]:
        """Run "module:name" on every worker, and return their results by rank."""
        call = Call(function, arguments, sys.path, self.environment)
        with self._closing_on_failure():
            calls = [ship(each, call) if isinstance(each, RemoteWorker) else call for each in self.workers]
            return call_each(self.workers, calls, self.timeout)

    def preload(self, modules: Sequence[str], for_fork: Connection | None = None) -> None:
        """Start the chief and let it import these modules, without waiting. A fork may serve `for_fork`."""
        with suppress(OSError):  # The first call finds out that it has died.
            (chief := self.workers[0].connection).send(Preload(modules, self.environment, bool(for_fork)))
            if for_fork:
                send_handle(chief, for_fork.fileno(), 0)

    def close(self) -> None:
        self.closed = True
        for worker in reversed(self.workers):
            worker.close()

    def _rendezvous(self, timeout: float) -> None:
        def hold_ports(workers: Sequence[WorkerHandle], addresses: list[str]) -> list[str]:
            calls = [Call(f"{NETWORK}:hold_port", {"address": address}, []) for address in addresses]
            return call_each(workers, calls, self.timeout)

        # The chief goes first: a wrong first address should not have to wait for the other hosts.
        any_port = join_address(self.launched.host if self.launched else LOOPBACK, 0)
        bound = hold_ports(self.workers, self.hosts[:1] or [any_port] * len(self.workers))
        if self.hosts or self.launched:
            remote = connect(self.hosts, timeout) if self.hosts else accept_followers(self.size, timeout)
            self.workers += remote
            bound += hold_ports(remote, [worker.own_address for worker in remote])
        addresses = self.hosts or bound
        shared = {"addresses": addresses, "timeout": timeout}
        calls = [Call(f"{NETWORK}:set_rank", {"rank": rank, **shared}, []) for rank in range(len(addresses))]
        for worker, unreached in zip(self.workers, call_each(self.workers, calls, self.timeout), strict=True):
            if unreached:
                rank = unreached[0]
                raise RunError(
                    f"{worker.name} cannot reach worker {rank} at {addresses[rank]} "
                    f"(bound to {bound[rank]}). "
                    "Each host must reach every other: check the addresses and the firewalls."
                )

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        """Close the group when a worker fails, since the others are then out of step for good."""
        try:
            yield
        except BaseException as error:
            if len(self.workers) > 1 or isinstance(error, LostWorker):
                self.close()
            raise


class Workers:
    """Hands out the worker group that a task needs, and reuses the last one where it can."""

    def __init__(self, log: Path, tuning: Mapping[str, str] = {}, spawn: Spawn = Worker) -> None:
        self.log = log
        self._tuning = {name: value for name, value in tuning.items() if name not in os.environ}
        self._spawn = spawn
        self._group: WorkerGroup | None = None
        self._shape: object = None
        self._layout: Layout | None = None

    @property
    def logs(self) -> list[Path]:
        return sorted(self.log.parent.glob(f"{self.log.stem}*"))

    def slot(self, name: str, spawn: Spawn) -> "Workers":
        """Return further workers, such as a parallel trial's, whose logs count among these."""
        return Workers(self.log.with_stem(f"{self.log.stem}-{name}"), self._tuning, spawn)

    @functools.cached_property
    def for_smoke_test(self) -> "Workers":
        """The workers that try a model in a new process. They can start while these still work."""
        return self.slot("smoke-test", Worker)

    def start_early(self, modules: Sequence[str]) -> None:
        """Start a worker that imports these modules. On Linux, a fork of it makes the smoke test."""
        group = self.any()
        if sys.platform != "linux":
            group.preload(modules)
            return
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            group.preload(modules, theirs)
        self.for_smoke_test.restart_with(
            lambda log, name: ForkedWorker(self.log, ours, lambda: not group.closed)
        )

    def restart_with(self, spawn: Spawn) -> "Workers":
        """Close the current group, and start later workers with `spawn`."""
        self.close()
        self._spawn = spawn
        return self

    def any(self) -> WorkerGroup:
        """Return a group of one worker, for work that needs no particular devices."""
        if self._group and not self._group.closed and len(self._group.workers) == 1:
            return self._group
        return self.fresh()

    def fresh(self, strategy: StrategySettings | ParallelSettings | None = None) -> WorkerGroup:
        """Return a group not yet tied to devices, with as many workers as `strategy` is known to need."""
        if isinstance(strategy, ParallelSettings):
            return self._fresh(
                strategy.processes, (), strategy.timeout_seconds, rendezvous=strategy.processes > 1
            )
        if strategy is None or strategy.name != "multi_worker":
            return self._fresh(1, (), TIMEOUT_SECONDS, rendezvous=False)
        return self._fresh(strategy.count or 1, strategy.hosts, strategy.timeout_seconds, rendezvous=True)

    def on(self, devices: Devices) -> WorkerGroup:
        """Return a group for `devices`. A process serves one layout, so another layout gets new workers."""
        layout = devices.layout
        if self._group and not self._group.closed and self._layout == layout:
            return self._group
        group = self._fresh(layout.workers, layout.hosts, devices.timeout_seconds, bool(layout.collectives))
        group.set_timeout(devices.timeout_seconds)
        self._layout = layout
        return group

    def close(self) -> None:
        if self._group:
            self._group.close()

    def close_all(self) -> None:
        self.close()
        self.for_smoke_test.close()

    def _fresh(self, size: int, hosts: Sequence[str], timeout: float, rendezvous: bool) -> WorkerGroup:
        shape = size, tuple(hosts), rendezvous
        if self._group is None or self._group.closed or self._layout or self._shape != shape:
            self.close()
            self._group = WorkerGroup(self.log, size, hosts, timeout, rendezvous, self._spawn)
            self._group.environment = self._tuning
            self._shape, self._layout = shape, None
        return self._group


@contextmanager
def temporary_workers(command: str, tuning: dict[str, str]) -> Iterator[Workers]:
    """Yield workers for one command. They print to a log, which is deleted unless a RunError is raised."""
    workers = Workers(log_file(f"{command}-{os.getpid()}"), tuning)
    try:
        yield workers
    finally:
        workers.close()
        if not isinstance(sys.exception(), RunError):  # Else its message may point at the log.
            workers.log.unlink(missing_ok=True)
