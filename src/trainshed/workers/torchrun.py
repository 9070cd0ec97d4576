"""Runs under torchrun, where all processes run one command: rank 0 leads the flow, and the rest follow.

The followers connect to the port after torchrun's own, and from then on work like any other remote host.
"""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from multiprocessing import AuthenticationError

from trainshed.addresses import LOOPBACK
from trainshed.errors import RunError, list_some
from trainshed.workers.host import admit_run, run_worker
from trainshed.workers.network import join_address, listen
from trainshed.workers.remote import Channel, RemoteWorker, accept_worker, cluster_key, wrong_key_error
from trainshed.workers.strategies import MAX_DEVICES

LEADER_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Launch:
    """This process's rank under torchrun, and the address where rank 0 listens."""

    rank: int
    processes: int
    processes_here: int
    host: str
    port: int


_listeners: list[socket.socket] = []


def current_launch() -> Launch | None:
    """Return how torchrun started this process, or None if it did not, or started no others."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        return None
    rank, size, here, port = (
        int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_PORT")
    )
    # On one host, torchrun may give a name that leads to every interface or to none.
    return Launch(rank, size, here, LOOPBACK if here == size else os.environ["MASTER_ADDR"], port + 1)


@contextmanager
def leading(launched: Launch) -> Iterator[None]:
    """Listen for the followers. They wait in the queue until a task needs them, and leave when it closes."""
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
    """Work for rank 0 until the run is over. Yields a line for each thing that happens."""
    cluster_key()
    caller: socket.socket | None = _wait_for_leader(launched)
    while caller:
        address = join_address(caller.getsockname()[0], 0)
        waiting = Channel(caller)
        waiting.set_timeout(0)
        waiting.keep_alive(LEADER_TIMEOUT_SECONDS)
        try:
            channel = admit_run(waiting, address, launched.rank)
        except AuthenticationError:
            raise wrong_key_error(launched.host) from None
        if channel is None:
            return
        with closing(channel):
            yield from run_worker(channel, launched.host, f"rank-{launched.rank}")
        caller = _dial_leader(launched)


def accept_followers(size: int, timeout: float) -> list[RemoteWorker]:
    """Return the workers of ranks 1 and up, in order."""
    [listener], connected = _listeners, {}
    deadline = time.monotonic() + timeout
    with ExitStack() as on_failure:
        while absent := [str(rank) for rank in range(1, size) if rank not in connected]:
            listener.settimeout(max(deadline - time.monotonic(), 0.01))
            try:
                caller, (peer, *_) = listener.accept()
            except TimeoutError:
                raise RunError(
                    f"Rank {list_some(absent, 8)} did not arrive within {timeout:g} s. Each host must reach "
                    f"{join_address(*listener.getsockname()[:2])}; or raise parallel.timeout_seconds."
                ) from None
            channel = on_failure.enter_context(closing(Channel(caller)))
            try:
                handshake = channel.receive_handshake()
            except AuthenticationError:
                raise wrong_key_error(peer) from None
            except (EOFError, OSError, AssertionError):  # Not one of torchrun's processes.
                continue
            connected[handshake.rank] = accept_worker(
                f"Worker {handshake.rank} ({peer})", channel, handshake, timeout
            )
        on_failure.pop_all()
    return [connected[rank] for rank in range(1, size)]


def _wait_for_leader(launched: Launch) -> socket.socket:
    deadline = time.monotonic() + LEADER_TIMEOUT_SECONDS
    while not (caller := _dial_leader(launched)):
        if time.monotonic() > deadline:
            raise RunError(
                f"Rank 0 does not answer at {join_address(launched.host, launched.port)}. "
                "Read its output, and check that the firewall lets that port through."
            )
        time.sleep(0.1)
    return caller


def _dial_leader(launched: Launch) -> socket.socket | None:
    try:
        return socket.create_connection((launched.host, launched.port), timeout=10)
    except OSError:
        return None
