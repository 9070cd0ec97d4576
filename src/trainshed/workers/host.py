"""`trainshed worker`: serves one run after another from this host."""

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
from trainshed.workers.remote import KEY_VARIABLE, WORKER_CODE, Channel, Handshake, cluster_key
from trainshed.workers.shipping import scratch_folder


def serve_host(address: str) -> Generator[str, None, None]:
    """Listen on `address`, and work for each run that connects. Yields a line for each thing that happens."""
    cluster_key()
    while True:
        # The listener closes during a run and the framework takes its port, so a firewall needs one opening.
        with listen(address, hint="Give this host's own address, as strategy.hosts lists it.") as listener:
            yield f"Waiting for a run on {bound_address(listener)}{_loopback_notice(listener)}. Ctrl-C stops."
            channel = None
            while channel is None:
                caller, (peer, *_) = listener.accept()
                try:
                    channel = admit_run(Channel(caller), address)
                except AuthenticationError:
                    yield f"Refused {peer}, which has another {KEY_VARIABLE}."
        with closing(channel):
            yield from run_worker(channel, peer, f"host-{'-'.join(map(str, split_address(address)))}")


def admit_run(channel: Channel, address: str, rank: int = 0) -> Channel | None:
    """Shake hands with a caller. Returns None if it only wanted the handshake, or is no run at all."""
    try:
        channel.send_handshake(Handshake(fingerprint(WORKER_CODE), address, speed_digest(), rank))
        channel.keep_alive(float(channel.connection.recv_bytes(32)))
    except AuthenticationError:
        channel.close()
        raise
    except (EOFError, OSError):
        channel.close()
        return None
    channel.set_timeout(0)
    return channel


def run_worker(channel: Channel, peer: str, log_name: str) -> Iterator[str]:
    """Run a worker process on the channel until the run ends. Yields a line at its start and at its end."""
    log = log_file(log_name)
    log.write_bytes(b"")
    worker = WorkerProcess(channel.connection.fileno(), log)
    try:
        yield f"Working for {peer}. The log is {log}"
        status = worker.process.wait()
    finally:
        worker.stop()
        shutil.rmtree(scratch_folder(worker.process.pid), ignore_errors=True)
    if status:
        with suppress(OSError):
            channel.connection.send(Died(status))
    yield f"The worker {describe_death(status)}" if status else "The run has let go of this host."


def _loopback_notice(listener: socket.socket) -> str:
    # Debian resolves a machine's own name to 127.0.1.1.
    is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    return ", which only this machine can reach" if is_local else ""
