"""Workers' addresses and ranks: parsing, listening, and checking that the workers reach each other."""

import errno
import itertools
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from trainshed.errors import InputError

DEFAULT_PORT = 7700
CONNECT_TIMEOUT_SECONDS = 10


@dataclass
class WorkerRank:
    """This process's rank and peers, which its worker group sets through `hold_port` and `set_rank`."""

    rank: int = 0
    addresses: list[str] = field(default_factory=list)  # Of all the workers, by rank.
    listener: socket.socket | None = None  # Holds the port until the framework takes it.
    timeout: float = 0
    failure: str = ""  # Set from another thread, since the main one may be waiting for ever.

    @property
    def is_chief(self) -> bool:
        return self.rank == 0


this_worker = WorkerRank()


def split_address(text: str) -> tuple[str, int]:
    """Parse HOST or HOST:PORT, or raise ValueError."""
    try:
        parts = urlsplit(f"//{text.strip()}")
        if parts.hostname and parts.netloc == text.strip() and not {" ", "@", ","} & set(parts.netloc):
            parts.hostname.encode("idna")  # The resolver does the same, and would raise in mid-run.
            return parts.hostname, DEFAULT_PORT if parts.port is None else parts.port
    except ValueError:
        pass
    raise ValueError(f"{text} is not an address such as 10.0.0.2 or 10.0.0.2:{DEFAULT_PORT}")


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def normalize_address(text: str) -> str:
    """Return an address as HOST:PORT, with the default port if it has none."""
    host, port = split_address(text)
    if not port:
        raise ValueError(f"{text} needs a port from 1 to 65535")
    return join_address(host, port)


def listen(address: str, hint: str) -> socket.socket:
    """Return a listening socket. `hint` is added to the message if the address cannot be used."""
    host, port = split_address(address)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"{address} is in use: choose another port. {hint}") from None
        if error.errno == errno.EACCES:
            raise InputError(f"{address} needs root. Choose a port above 1023.") from None
        raise InputError(f"{address} is not an address of this machine. {hint}") from None


def bound_address(listener: socket.socket) -> str:
    return join_address(*listener.getsockname()[:2])


def hold_port(address: str) -> str:
    """Reserve this worker's port for the framework, and return the address that it got."""
    this_worker.listener = listen(
        address, hint="The first of strategy.hosts runs the recipe, and needs no `trainshed worker`."
    )
    return bound_address(this_worker.listener)


def set_rank(rank: int, addresses: list[str], timeout: float) -> list[int]:
    """Record this worker's rank, and return the ranks it cannot reach. The framework would wait for ever."""
    this_worker.rank, this_worker.addresses, this_worker.timeout = rank, addresses, timeout
    return _unreachable(list(range(len(addresses))))


def watch_peers() -> None:
    """Watch in the background for a cut between two remote hosts, which the run itself cannot see."""
    if peers := list(range(1, this_worker.rank)):
        threading.Thread(target=_watch, args=(peers,), daemon=True).start()


def _watch(peers: list[int]) -> None:
    reached = dict.fromkeys(peers, time.monotonic())
    while not this_worker.failure:
        time.sleep(min(this_worker.timeout, CONNECT_TIMEOUT_SECONDS) / 2)
        unreached = _unreachable(peers)
        for rank in peers:
            if rank not in unreached:
                reached[rank] = time.monotonic()
            elif time.monotonic() - reached[rank] > this_worker.timeout:
                this_worker.failure = (
                    f"worker {rank} at {this_worker.addresses[rank]} has been out of its reach for "
                    f"{this_worker.timeout:g} s (strategy.timeout_seconds)."
                )


def _unreachable(ranks: list[int]) -> list[int]:
    def is_unreachable(rank: int) -> bool:
        try:
            address = split_address(this_worker.addresses[rank])
            socket.create_connection(address, min(this_worker.timeout, CONNECT_TIMEOUT_SECONDS)).close()
        except OSError:
            return True
        return False

    with ThreadPoolExecutor(len(ranks)) as callers:
        return list(itertools.compress(ranks, callers.map(is_unreachable, ranks)))
