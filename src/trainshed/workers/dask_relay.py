"""What runs on a Dask worker: it starts one of our workers, and passes messages to and from the flow."""

import multiprocessing
import time
from contextlib import suppress
from pathlib import Path

import distributed

from trainshed.cache.keys import fingerprint
from trainshed.cores import ResourceLimits
from trainshed.workers.hardware import count_visible_gpus
from trainshed.workers.process import WorkerProcess

POLL_SECONDS = 0.05
HEARTBEAT_SECONDS = 1


def describe_dask_worker(
    marker: Path, modules: list[str], folders: list[Path]
) -> tuple[bool, dict[str, str], int]:
    """Return whether this Dask worker sees `marker`, the fingerprint of its code, and its GPU count."""
    return marker.exists(), fingerprint(modules, folders), count_visible_gpus()


def relay(
    calls: distributed.Queue, answers: distributed.Queue, log: Path, limits: ResourceLimits
) -> int | None:
    """Start a worker and relay its messages. Returns its exit status if it dies.

    The first answer is this Dask worker's address, and each later one is a list of messages.
    """
    host = distributed.get_worker()
    task = host.state.tasks[host.get_current_task()]
    answers.put(host.address)
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        worker = WorkerProcess(theirs.fileno(), log, limits)
    sent_at = time.monotonic()
    try:
        # The scheduler cancels the task when the flow lets go of it, and when the flow is killed.
        while task.state != "cancelled":
            for _ in range(calls.qsize()):
                ours.send_bytes(calls.get())
            time.sleep(POLL_SECONDS)
            messages = []
            while ours.poll():
                messages.append(ours.recv_bytes())
            if messages or time.monotonic() - sent_at > HEARTBEAT_SECONDS:
                answers.put(messages)
                sent_at = time.monotonic()
    except (EOFError, BrokenPipeError, ConnectionResetError):
        return worker.process.wait()
    finally:
        worker.stop()
        ours.close()
        with suppress(OSError):
            calls.close()
            answers.close()
    return None
