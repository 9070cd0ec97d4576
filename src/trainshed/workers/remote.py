"""Connects a run to workers on other hosts. Calls are pickled, so both sides first authenticate."""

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
MIN_KEY_LENGTH = 16
HANDSHAKE_SECONDS = 5
MAX_HANDSHAKE_BYTES = 2**16
WORKER_CODE = ["trainshed.workers.serve", "trainshed.workers.shipping"]  # Must be the same on both sides.


@dataclass(frozen=True)
class Handshake:
    """A host's first message. It is JSON, so that any two releases can tell that they differ."""

    code: dict[str, str]
    address: str  # As the host knows itself, which behind a NAT is not how others reach it.
    speed: str  # Its `speed_digest`.
    rank: int = 0  # Where torchrun has given it one.


class Channel:
    """A TCP connection between a run and a host. Both sides authenticate during the handshake."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(True)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connected
        self.connection = Connection(os.dup(connected.fileno()))
        self.set_timeout(HANDSHAKE_SECONDS)

    def send_handshake(self, handshake: Handshake) -> None:
        deliver_challenge(self.connection, cluster_key())
        answer_challenge(self.connection, cluster_key())
        self.connection.send_bytes(json.dumps(asdict(handshake)).encode())

    def receive_handshake(self) -> Handshake:
        answer_challenge(self.connection, cluster_key())
        deliver_challenge(self.connection, cluster_key())
        fields = json.loads(self.connection.recv_bytes(MAX_HANDSHAKE_BYTES))
        return Handshake(fields["code"], fields["address"], fields["speed"], fields.get("rank", 0))

    def set_timeout(self, seconds: float) -> None:
        """Limit each read and write, or with 0 neither. A Connection would bypass `socket.settimeout`."""
        for direction in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self.socket.setsockopt(socket.SOL_SOCKET, direction, struct.pack("ll", round(seconds), 0))

    def keep_alive(self, seconds: float) -> None:
        """Make the connection break once the other side has been unreachable for `seconds`."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # Elsewhere the system's own, longer times hold.
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(seconds * 1000))

    def close(self) -> None:
        self.connection.close()
        self.socket.close()


class RemoteWorker:
    """The handle of a worker on another host."""

    def __init__(self, name: str, channel: Channel, handshake: Handshake, timeout: float) -> None:
        self.name = name
        launcher = "torchrun" if handshake.rank else "`trainshed worker`"
        self.log_hint = f"{launcher} on that host names its log."
        self.channel = channel
        self.connection = channel.connection
        self.own_address = handshake.address
        self.timeout = timeout

    def exit_status(self) -> None:
        return None

    def call(self, function: str, **arguments: Any) -> Any:
        """Run "module:name" on this worker alone. Any error names the worker."""
        try:
            return call_each([self], [Call(function, arguments, [])], self.timeout)[0]
        except (InputError, RunError) as error:
            if str(error).startswith(self.name):
                raise
            raise type(error)(f"{self.name}: {error}") from None

    def close(self) -> None:
        self.channel.close()


def cluster_key() -> bytes:
    """Return the secret that all hosts share, or refuse one that is missing or short."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if len(key) < MIN_KEY_LENGTH:
        raise InputError(
            f"Set {KEY_VARIABLE} to the same secret, of {MIN_KEY_LENGTH} characters or more, on every host. "
            "`openssl rand -hex 16` makes one."
        )
    return os.fsencode(key)


def wrong_key_error(host: str) -> InputError:
    return InputError(f"{host} has another {KEY_VARIABLE} than this machine.")


def connect(hosts: Sequence[str], timeout: float) -> list[RemoteWorker]:
    """Wait for a worker on each host but the first, which is this machine, and return them by rank."""
    names = {host: f"Worker {rank} ({host})" for rank, host in enumerate(hosts) if rank}
    connected: dict[str, RemoteWorker] = {}
    absent: dict[str, str] = {}
    deadline = time.monotonic() + timeout
    with ExitStack() as on_failure, ThreadPoolExecutor(len(names)) as callers:
        while waiting := [host for host in names if host not in connected]:
            if absent and time.monotonic() > deadline:
                causes = " ".join(
                    f"{names[host]} did not arrive within {timeout:g} s: {absent[host]}." for host in waiting
                )
                raise RunError(
                    f"{causes} Start `trainshed worker {waiting[0]}` on that host, "
                    "or raise strategy.timeout_seconds."
                )
            for host, answer in zip(waiting, callers.map(_dial, waiting), strict=True):
                if isinstance(answer, str):
                    if host not in absent:
                        emit(Note(f"waiting up to {timeout:g} s for `trainshed worker {host}` ({answer})"))
                    absent[host] = answer
                    continue
                channel, handshake = answer
                on_failure.callback(channel.close)
                connected[host] = accept_worker(names[host], channel, handshake, timeout)
            time.sleep(0 if len(connected) == len(names) else 0.5)
        on_failure.pop_all()
    return [connected[host] for host in names]


def accept_worker(name: str, channel: Channel, handshake: Handshake, timeout: float) -> RemoteWorker:
    """Finish the handshake with a host that runs our code, by sending it the timeout."""
    check_same_code(name, fingerprint(WORKER_CODE), handshake.code)
    channel.connection.send_bytes(str(timeout).encode())
    channel.set_timeout(timeout)
    return RemoteWorker(name, channel, handshake, timeout)


def check_same_code(who: str, ours: dict[str, str], theirs: dict[str, str]) -> None:
    """Refuse a host whose fingerprint differs from ours, and name the libraries and modules that differ."""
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


def remote_speed_digest(host: str) -> str | None:
    """Return the digest of a host's hardware, or None if the host is busy or unreachable."""
    answer = _dial(host)
    if isinstance(answer, str):
        return None
    answer[0].close()
    return answer[1].speed


def _dial(host: str) -> tuple[Channel, Handshake] | str:
    """Return a channel to the host and its handshake, or else why there is none."""
    try:
        channel = Channel(socket.create_connection(split_address(host), HANDSHAKE_SECONDS))
    except OSError as error:
        return (error.strerror or "no answer").lower()
    with ExitStack() as on_failure:
        on_failure.callback(channel.close)
        try:
            handshake = channel.receive_handshake()
        except AuthenticationError:
            raise wrong_key_error(host) from None
        except (EOFError, OSError, AssertionError):  # multiprocessing asserts that a challenge is one.
            return "busy with another run, or not a trainshed worker"
        on_failure.pop_all()
    return channel, handshake
