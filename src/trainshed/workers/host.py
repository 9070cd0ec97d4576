"""`trainshed worker`: lends this host to one run after another."""

import ipaddress
import shutil
import socket
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from multiprocessing import AuthenticationError

from trainshed.cache.home import log_file
from trainshed.cache.keys import fingerprint
from trainshed.workers.calls import Died, describe_death
from trainshed.workers.hardware import speed_digest
from trainshed.workers.network import bound_address, listen, split_address
from trainshed.workers.process import WorkerProcess
from trainshed.workers.remote import KEY_VARIABLE, WORKER_CODE, Greeting, Link, cluster_key
from trainshed.workers.shipping import scratch_folder


def serve_host(address: str) -> Generator[str, None, None]:
    """Yields a line for each thing that happens."""
    cluster_key()
    while True:
        # Closed during a run, when the framework has the port: a firewall needs only one opening.
        with listen(address, hint="Give this host's own address, as strategy.hosts lists it.") as listener:
            yield f"Waiting for a run on {bound_address(listener)}{_reach(listener)}. Ctrl-C stops."
            link = None
            while link is None:
                caller, (peer, *_) = listener.accept()
                try:
                    link = admit(Link(caller), address)
                except AuthenticationError:
                    yield f"Refused {peer}, which has another {KEY_VARIABLE}."
        with closing(link):
            yield from work(link, peer, f"host-{'-'.join(map(str, split_address(address)))}")


def _reach(listener: socket.socket) -> str:
    # Debian resolves a machine's own name to 127.0.1.1.
    is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    return ", which only this machine can reach" if is_local else ""


def admit(link: Link, address: str, rank: int = 0) -> Link | None:
    """None for a caller that only wanted the greeting, or that is no run at all."""
    try:
        link.greet(Greeting(fingerprint(WORKER_CODE), address, speed_digest(), rank))
        link.break_when_cut_off(float(link.connection.recv_bytes(32)))
    except AuthenticationError:
        link.close()
        raise
    except (EOFError, OSError):
        link.close()
        return None
    link.limit_waits(0)
    return link


def work(link: Link, peer: str, log_name: str) -> Iterator[str]:
    log = log_file(log_name)
    log.write_bytes(b"")
    worker = WorkerProcess(link.connection.fileno(), log)
    try:
        yield f"Working for {peer}. The log is {log}"
        status = worker.process.wait()
    finally:
        worker.stop()
        shutil.rmtree(scratch_folder(worker.process.pid), ignore_errors=True)
    if status:
        with suppress(OSError):
            link.connection.send(Died(status))
    yield f"The worker {describe_death(status)}" if status else "The run has let go of this host."
