"""The workers of one job, which all run the same function. The first is the chief, and is always local."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from trainshed.cache.addresses import LOOPBACK
from trainshed.cache.home import log_file
from trainshed.errors import RunError
from trainshed.records import Devices, Layout
from trainshed.workers.calls import Call, Callee, LostWorker, call_each
from trainshed.workers.network import join_address
from trainshed.workers.process import Worker
from trainshed.workers.remote import RemoteWorker, connect
from trainshed.workers.shipping import ship
from trainshed.workers.strategies import TIMEOUT_SECONDS, ParallelSettings, StrategySettings
from trainshed.workers.torchrun import accept_followers, launch

PLACE = "trainshed.workers.network"
LONGER_ALONE = 10  # Nobody waits for a lone worker, and a library's long call can hold up its heartbeat.

Spawn = Callable[[Path, str], Callee]  # Makes a worker, from its log and its name.


class WorkerGroup:
    def __init__(
        self, log: Path, size: int, hosts: Sequence[str], timeout: float, meet: bool, spawn: Spawn = Worker
    ) -> None:
        """With `meet`, each worker gets a port and learns the others' addresses."""
        self.hosts = list(hosts)
        self.size = size
        self.allow_silence(timeout)
        self.closed = False
        self.environment: dict[str, str] = {}
        self.workers: list[Callee] = [
            spawn(log, f"Worker 0 ({hosts[0] if hosts else 'the chief'})" if size > 1 else "The worker")
        ]
        self.launched = launch()
        if not hosts and not self.launched:
            self.workers += [spawn(log.with_stem(f"{log.stem}-{n}"), f"Worker {n}") for n in range(1, size)]
        if meet:
            with ExitStack() as on_failure:
                on_failure.callback(self.close)
                self._meet(timeout)
                on_failure.pop_all()

    def allow_silence(self, timeout: float) -> None:
        self.timeout = timeout if self.size > 1 else LONGER_ALONE * timeout

    def call(self, function: str, **arguments: Any) -> Any:
        """Run "module:name" on every worker, and return what the chief returns."""
        return self.call_each(function, **arguments)[0]

    def call_each(self, function: str, **arguments: Any) -> list[Any]:
        call = Call(function, arguments, sys.path, self.environment)
        with self._closing_on_failure():
            calls = [ship(each, call) if isinstance(each, RemoteWorker) else call for each in self.workers]
            return call_each(self.workers, calls, self.timeout)

    def close(self) -> None:
        self.closed = True
        for worker in reversed(self.workers):
            worker.close()

    def _meet(self, timeout: float) -> None:
        def hold_ports(workers: Sequence[Callee], addresses: list[str]) -> list[str]:
            calls = [Call(f"{PLACE}:hold_port", {"address": address}, []) for address in addresses]
            return call_each(workers, calls, self.timeout)

        # The chief first: a wrong first address should not have to wait for the other hosts.
        any_port = join_address(self.launched.host if self.launched else LOOPBACK, 0)
        bound = hold_ports(self.workers, self.hosts[:1] or [any_port] * len(self.workers))
        if self.hosts or self.launched:
            remote = connect(self.hosts, timeout) if self.hosts else accept_followers(self.size, timeout)
            self.workers += remote
            bound += hold_ports(remote, [worker.own_address for worker in remote])
        addresses = self.hosts or bound
        shared = {"addresses": addresses, "timeout": timeout}
        calls = [Call(f"{PLACE}:set_rank", {"rank": rank, **shared}, []) for rank in range(len(addresses))]
        for worker, unreached in zip(self.workers, call_each(self.workers, calls, self.timeout), strict=True):
            for rank in unreached:
                raise RunError(
                    f"{worker.name} cannot reach worker {rank} at {addresses[rank]} "
                    f"(bound to {bound[rank]}). "
                    "Each host must reach every other: check the addresses and the firewalls."
                )

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        """After one worker's failure, the others are out of step for good."""
        try:
            yield
        except BaseException as error:
            if len(self.workers) > 1 or isinstance(error, LostWorker):
                self.close()
            raise


class Workers:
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
        """Further workers, whose logs count among these."""
        return Workers(self.log.with_stem(f"{self.log.stem}-{name}"), self._tuning, spawn)

    def respawning(self, spawn: Spawn) -> "Workers":
        self.close()
        self._spawn = spawn
        return self

    def any(self) -> WorkerGroup:
        """For work that needs no devices."""
        is_lone = self._group and not self._group.closed and len(self._group.workers) == 1
        return self._group if self._group and is_lone else self.unset()

    def unset(self, strategy: StrategySettings | ParallelSettings | None = None) -> WorkerGroup:
        """Workers whose framework has not started, as many as `strategy` is known to need."""
        if isinstance(strategy, ParallelSettings):
            return self._unset(strategy.processes, (), strategy.timeout_seconds, meet=strategy.processes > 1)
        if strategy is None or strategy.name != "multi_worker":
            return self._unset(1, (), TIMEOUT_SECONDS, meet=False)
        return self._unset(strategy.count or 1, strategy.hosts, strategy.timeout_seconds, meet=True)

    def on(self, devices: Devices) -> WorkerGroup:
        layout = devices.layout
        if self._group and not self._group.closed and self._layout == layout:
            return self._group
        group = self._unset(layout.workers, layout.hosts, devices.timeout_seconds, bool(layout.collectives))
        group.allow_silence(devices.timeout_seconds)
        self._layout = layout
        return group

    def close(self) -> None:
        if self._group:
            self._group.close()

    def _unset(self, size: int, hosts: Sequence[str], timeout: float, meet: bool) -> WorkerGroup:
        shape = size, tuple(hosts), meet
        if self._group is None or self._group.closed or self._layout or self._shape != shape:
            self.close()
            self._group = WorkerGroup(self.log, size, hosts, timeout, meet, self._spawn)
            self._group.environment = self._tuning
            self._shape, self._layout = shape, None
        return self._group


@contextmanager
def own_workers(command: str, tuning: dict[str, str]) -> Iterator[Workers]:
    """Their chatter stays out of the command's output."""
    workers = Workers(log_file(f"{command}-{os.getpid()}"), tuning)
    try:
        yield workers
    finally:
        workers.close()
        if not isinstance(sys.exception(), RunError):  # Else its message may point at the log.
            workers.log.unlink(missing_ok=True)
