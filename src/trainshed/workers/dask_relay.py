"""What runs on a Dask worker: it starts one of our workers, and passes messages to and from the flow."""

import multiprocessing
import time
from contextlib import suppress
from pathlib import Path

import distributed

from trainshed.cache.keys import fingerprint
from trainshed.cores import ResourceLimits
from trainshed.workers.hardware import visible_gpus
from trainshed.workers.process import WorkerProcess

SECONDS_BETWEEN_LOOKS = 0.05
SECONDS_BETWEEN_SIGNS_OF_LIFE = 1


def look_around(marker: Path, modules: list[str], folders: list[Path]) -> tuple[bool, dict[str, str], int]:
    return marker.exists(), fingerprint(modules, folders), visible_gpus()


def relay(
    calls: distributed.Queue, answers: distributed.Queue, log: Path, allowance: ResourceLimits
) -> int | None:
    """Sends its address, and then lists of messages. Returns the worker's exit status if that dies."""
    host = distributed.get_worker()
    task = host.state.tasks[host.get_current_task()]
    answers.put(host.address)
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        worker = WorkerProcess(theirs.fileno(), log, allowance)
    sent_at = time.monotonic()
    try:
        # The scheduler cancels the task when the flow lets go of it, and when the flow is killed.
        while task.state != "cancelled":
            for _ in range(calls.qsize()):
                ours.send_bytes(calls.get())
            time.sleep(SECONDS_BETWEEN_LOOKS)
            messages = []
            while ours.poll():
                messages.append(ours.recv_bytes())
            if messages or time.monotonic() - sent_at > SECONDS_BETWEEN_SIGNS_OF_LIFE:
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
