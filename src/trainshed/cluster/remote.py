"""A worker on another host, as the run sees it."""

import socket
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing import AuthenticationError
from typing import Any

from trainshed.cluster.link import HANDSHAKE_SECONDS, WORKER_CODE, Greeting, Link, another_key
from trainshed.errors import InputError, RunError, some_of
from trainshed.events import Note, emit
from trainshed.store.code import fingerprint
from trainshed.workers.calls import call_each
from trainshed.workers.messages import Call
from trainshed.workers.network import split_address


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


def hire(hosts: Sequence[str], timeout: float) -> list[RemoteWorker]:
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
                hired[host] = take_on(names[host], link, greeting, timeout)
            time.sleep(0 if len(hired) == len(names) else 0.5)
        on_failure.pop_all()
    return [hired[host] for host in names]


def take_on(name: str, link: Link, greeting: Greeting, timeout: float) -> RemoteWorker:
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
            f"{who} would run other code: {some_of(differences)}. "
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
