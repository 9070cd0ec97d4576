"""The workers of one job, which all run the same function. The first is the chief, and is always local."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from trainshed.cluster.remote import RemoteWorker, hire
from trainshed.cluster.shipping import ship
from trainshed.cluster.torchrun import hire_followers, launch
from trainshed.errors import RunError
from trainshed.store.addresses import LOOPBACK
from trainshed.workers.calls import Callee, LostWorker, call_each
from trainshed.workers.messages import Call
from trainshed.workers.network import join_address
from trainshed.workers.worker import Worker

PLACE = "trainshed.workers.place"
LONGER_ALONE = 10  # Nobody waits for a lone worker, and a library's long call can hold up its heartbeat.

Spawn = Callable[[Path, str], Callee]  # Makes a worker, from its log and its name.


class Crew:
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
            remote = hire(self.hosts, timeout) if self.hosts else hire_followers(self.size, timeout)
            self.workers += remote
            bound += hold_ports(remote, [worker.own_address for worker in remote])
        addresses = self.hosts or bound
        shared = {"addresses": addresses, "timeout": timeout}
        calls = [Call(f"{PLACE}:take_place", {"rank": rank, **shared}, []) for rank in range(len(addresses))]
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
