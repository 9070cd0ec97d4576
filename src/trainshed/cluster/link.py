"""The connection between a run and another host. Calls are pickled, so each side first proves the key."""

import json
import os
import socket
import struct
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge

from trainshed.errors import InputError

KEY_VARIABLE = "TRAINSHED_CLUSTER_KEY"
SHORTEST_KEY = 16
HANDSHAKE_SECONDS = 5
LONGEST_GREETING = 2**16
WORKER_CODE = ["trainshed.workers.serve", "trainshed.cluster.receiving"]  # Must be the same on both sides.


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
