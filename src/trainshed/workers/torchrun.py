"""Under torchrun all processes run one command. The first runs the flow, and the others become its workers.

They call the first on the port after torchrun's own, and from then on are like any host that a run has hired.
"""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from multiprocessing import AuthenticationError

from trainshed.cache.addresses import LOOPBACK
from trainshed.errors import RunError, list_some
from trainshed.workers.host import admit, work
from trainshed.workers.network import join_address, listen
from trainshed.workers.remote import Link, RemoteWorker, adopt, another_key, cluster_key
from trainshed.workers.strategies import MAX_DEVICES

SECONDS_TO_FIND_THE_FIRST = 120


@dataclass(frozen=True)
class Launch:
    rank: int
    processes: int
    processes_here: int
    host: str
    port: int


_listeners: list[socket.socket] = []


def launch() -> Launch | None:
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        return None
    rank, size, here, port = (
        int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_PORT")
    )
    # On one host, torchrun may give a name that leads to every interface or to none.
    return Launch(rank, size, here, LOOPBACK if here == size else os.environ["MASTER_ADDR"], port + 1)


@contextmanager
def leading(launched: Launch) -> Iterator[None]:
    """The others wait in the listener's queue until a task needs them, and leave when it closes."""
    cluster_key()
    hint = "trainshed needs torchrun's --master-addr, and the port after --master-port."
    with listen(join_address(launched.host, launched.port), hint) as listener:
        listener.listen(2 * MAX_DEVICES)
        _listeners.append(listener)
        try:
            yield
        finally:
            _listeners.clear()


def follow(launched: Launch) -> Iterator[str]:
    """Yields a line for each thing that happens, until the run is over."""
    cluster_key()
    caller: socket.socket | None = _find_the_first(launched)
    while caller:
        address = join_address(caller.getsockname()[0], 0)
        waiting = Link(caller)
        waiting.limit_waits(0)
        waiting.break_when_cut_off(SECONDS_TO_FIND_THE_FIRST)
        try:
            link = admit(waiting, address, launched.rank)
        except AuthenticationError:
            raise another_key(launched.host) from None
        if link is None:
            return
        with closing(link):
            yield from work(link, launched.host, f"rank-{launched.rank}")
        caller = _call(launched)


def accept_followers(size: int, timeout: float) -> list[RemoteWorker]:
    """The workers of ranks 1 and up, in order."""
    [listener], hired = _listeners, {}
    deadline = time.monotonic() + timeout
    with ExitStack() as on_failure:
        while absent := [str(rank) for rank in range(1, size) if rank not in hired]:
            listener.settimeout(max(deadline - time.monotonic(), 0.01))
            try:
                caller, (peer, *_) = listener.accept()
            except TimeoutError:
                raise RunError(
                    f"Rank {list_some(absent, 8)} did not arrive within {timeout:g} s. Each host must reach "
                    f"{join_address(*listener.getsockname()[:2])}; or raise parallel.timeout_seconds."
                ) from None
            link = on_failure.enter_context(closing(Link(caller)))
            try:
                greeting = link.be_greeted()
            except AuthenticationError:
                raise another_key(peer) from None
            except (EOFError, OSError, AssertionError):  # Not one of torchrun's processes.
                continue
            hired[greeting.rank] = adopt(f"Worker {greeting.rank} ({peer})", link, greeting, timeout)
        on_failure.pop_all()
    return [hired[rank] for rank in range(1, size)]


def _find_the_first(launched: Launch) -> socket.socket:
    deadline = time.monotonic() + SECONDS_TO_FIND_THE_FIRST
    while not (caller := _call(launched)):
        if time.monotonic() > deadline:
            raise RunError(
                f"Rank 0 does not answer at {join_address(launched.host, launched.port)}. "
                "Read its output, and check that the firewall lets that port through."
            )
        time.sleep(0.1)
    return caller


def _call(launched: Launch) -> socket.socket | None:
    try:
        return socket.create_connection((launched.host, launched.port), timeout=10)
    except OSError:
        return None
