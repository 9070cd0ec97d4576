"""The connection between a run and another host. Calls are pickled, so each side first proves the key."""

import json
import os
import socket
import struct
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

from trainshed.cache.keys import fingerprint
from trainshed.errors import InputError, RunError, list_some
from trainshed.events import Note, emit
from trainshed.workers.calls import Call, call_each
from trainshed.workers.network import split_address

KEY_VARIABLE = "TRAINSHED_CLUSTER_KEY"
SHORTEST_KEY = 16
HANDSHAKE_SECONDS = 5
LONGEST_GREETING = 2**16
WORKER_CODE = ["trainshed.workers.serve", "trainshed.workers.shipping"]  # Must be the same on both sides.


@dataclass(frozen=True)
class Greeting:
    """A host's first words. JSON, so that any two releases can tell that they differ."""

    code: dict[str, str]
    address: str  # As the host knows itself, which behind a NAT is not how others reach it.
    speed: str
    rank: int = 0  # Where torchrun has given it one.


def cluster_key() -> bytes:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if len(key) < SHORTEST_KEY:
        raise InputError(
            f"Set {KEY_VARIABLE} to the same secret, of {SHORTEST_KEY} characters or more, on every host. "
            "`openssl rand -hex 16` makes one."
        )
    return os.fsencode(key)


def another_key(host: str) -> InputError:
    return InputError(f"{host} has another {KEY_VARIABLE} than this machine.")


class Link:
    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(True)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connected
        self.connection = Connection(os.dup(connected.fileno()))
        self.limit_waits(HANDSHAKE_SECONDS)

    def greet(self, greeting: Greeting) -> None:
        deliver_challenge(self.connection, cluster_key())
        answer_challenge(self.connection, cluster_key())
        self.connection.send_bytes(json.dumps(asdict(greeting)).encode())

    def be_greeted(self) -> Greeting:
        answer_challenge(self.connection, cluster_key())
        deliver_challenge(self.connection, cluster_key())
        said = json.loads(self.connection.recv_bytes(LONGEST_GREETING))
        return Greeting(said["code"], said["address"], said["speed"], said.get("rank", 0))

    def limit_waits(self, seconds: float) -> None:
        """0 is no limit. `settimeout` would not do: a Connection reads the descriptor itself."""
        for direction in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self.socket.setsockopt(socket.SOL_SOCKET, direction, struct.pack("ll", round(seconds), 0))

    def break_when_cut_off(self, seconds: float) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # Elsewhere the system's own, longer times hold.
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(seconds * 1000))

    def close(self) -> None:
        self.connection.close()
        self.socket.close()


class RemoteWorker:
    def __init__(self, name: str, link: Link, greeting: Greeting, timeout: float) -> None:
        self.name = name
        self.where_to_look = (
            f"{'torchrun' if greeting.rank else '`trainshed worker`'} on that host names its log."
        )
        self.link = link
        self.connection = link.connection
        self.own_address = greeting.address
        self.timeout = timeout

    def exit_status(self) -> None:
        return None

    def call(self, function: str, **arguments: Any) -> Any:
        try:
            return call_each([self], [Call(function, arguments, [])], self.timeout)[0]
        except (InputError, RunError) as error:
            if str(error).startswith(self.name):
                raise
            raise type(error)(f"{self.name}: {error}") from None

    def close(self) -> None:
        self.link.close()


def connect(hosts: Sequence[str], timeout: float) -> list[RemoteWorker]:
    """A worker on each host but the first, which is this machine."""
    names = {host: f"Worker {rank} ({host})" for rank, host in enumerate(hosts) if rank}
    hired: dict[str, RemoteWorker] = {}
    absent: dict[str, str] = {}
    deadline = time.monotonic() + timeout
    with ExitStack() as on_failure, ThreadPoolExecutor(len(names)) as callers:
        while waiting := [host for host in names if host not in hired]:
            if absent and time.monotonic() > deadline:
                raise RunError(
                    _never_arrived({names[host]: absent[host] for host in waiting}, waiting, timeout)
                )
            for host, answer in zip(waiting, callers.map(_dial, waiting), strict=True):
                if isinstance(answer, str):
                    if host not in absent:
                        emit(Note(f"waiting up to {timeout:g} s for `trainshed worker {host}` ({answer})"))
                    absent[host] = answer
                    continue
                link, greeting = answer
                on_failure.callback(link.close)
                hired[host] = adopt(names[host], link, greeting, timeout)
            time.sleep(0 if len(hired) == len(names) else 0.5)
        on_failure.pop_all()
    return [hired[host] for host in names]


def adopt(name: str, link: Link, greeting: Greeting, timeout: float) -> RemoteWorker:
    check_same_code(name, fingerprint(WORKER_CODE), greeting.code)
    link.connection.send_bytes(str(timeout).encode())
    link.limit_waits(timeout)
    return RemoteWorker(name, link, greeting, timeout)


def check_same_code(who: str, ours: dict[str, str], theirs: dict[str, str]) -> None:
    differences = []
    for part in sorted(ours | theirs, reverse=True):  # Libraries first: they are the likelier cause.
        kind, _, name = part.partition(" ")
        if ours.get(part) != theirs.get(part):
            versions = f"{name} {theirs.get(part, 'missing')} there and {ours.get(part, 'missing')} here"
            differences.append(versions if kind == "library" else f"the code of {name}")
    if differences:
        raise InputError(
            f"{who} would run other code: {list_some(differences)}. "
            "Install the same trainshed and the same libraries on every host."
        )


def speed_of(host: str) -> str | None:
    """The digest of a host's hardware, if it is free to say."""
    answer = _dial(host)
    if isinstance(answer, str):
        return None
    answer[0].close()
    return answer[1].speed


def _dial(host: str) -> tuple[Link, Greeting] | str:
    """The link, or why there is none."""
    try:
        link = Link(socket.create_connection(split_address(host), HANDSHAKE_SECONDS))
    except OSError as error:
        return (error.strerror or "no answer").lower()
    with ExitStack() as on_failure:
        on_failure.callback(link.close)
        try:
            greeting = link.be_greeted()
        except AuthenticationError:
            raise another_key(host) from None
        except (EOFError, OSError, AssertionError):  # multiprocessing asserts that a challenge is one.
            return "busy with another run, or not a trainshed worker"
        on_failure.pop_all()
    return link, greeting


def _never_arrived(causes: dict[str, str], hosts: list[str], timeout: float) -> str:
    each = " ".join(f"{name} did not arrive within {timeout:g} s: {cause}." for name, cause in causes.items())
    return f"{each} Start `trainshed worker {hosts[0]}` on that host, or raise strategy.timeout_seconds."
