"""Workers' addresses, and listening on them."""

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

SECONDS_TO_REACH = 10


def split_address(text: str) -> tuple[str, int]:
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


def spell_address(text: str) -> str:
    host, port = split_address(text)
    if not port:
        raise ValueError(f"{text} needs a port from 1 to 65535")
    return join_address(host, port)


def listen(address: str, hint: str) -> socket.socket:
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


@dataclass
class WorkerRank:
    rank: int = 0
    addresses: list[str] = field(default_factory=list)  # Of all the workers, by rank.
    listener: socket.socket | None = None  # Holds the port until the framework takes it.
    timeout: float = 0
    trouble: str = ""  # Set from another thread, since the main one may be waiting for ever.

    @property
    def is_chief(self) -> bool:
        return self.rank == 0


place = WorkerRank()


def hold_port(address: str) -> str:
    place.listener = listen(
        address, hint="The first of strategy.hosts runs the recipe, and needs no `trainshed worker`."
    )
    return bound_address(place.listener)


def set_rank(rank: int, addresses: list[str], timeout: float) -> list[int]:
    """Returns the ranks that are out of reach from here. The framework would wait for them for ever."""
    place.rank, place.addresses, place.timeout = rank, addresses, timeout
    return _out_of_reach(list(range(len(addresses))))


def watch_peers() -> None:
    """The run hears each worker itself, but not a cut between two of the other hosts."""
    if peers := list(range(1, place.rank)):
        threading.Thread(target=_watch, args=(peers,), daemon=True).start()


def _watch(peers: list[int]) -> None:
    reached = dict.fromkeys(peers, time.monotonic())
    while not place.trouble:
        time.sleep(min(place.timeout, SECONDS_TO_REACH) / 2)
        unreached = _out_of_reach(peers)
        for rank in peers:
            if rank not in unreached:
                reached[rank] = time.monotonic()
            elif time.monotonic() - reached[rank] > place.timeout:
                place.trouble = (
                    f"worker {rank} at {place.addresses[rank]} has been out of its reach for "
                    f"{place.timeout:g} s (strategy.timeout_seconds)."
                )


def _out_of_reach(ranks: list[int]) -> list[int]:
    def is_unreachable(rank: int) -> bool:
        try:
            address = split_address(place.addresses[rank])
            socket.create_connection(address, min(place.timeout, SECONDS_TO_REACH)).close()
        except OSError:
            return True
        return False

    with ThreadPoolExecutor(len(ranks)) as callers:
        return list(itertools.compress(ranks, callers.map(is_unreachable, ranks)))
