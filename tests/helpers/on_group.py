"""What the tests of groups run on their workers. It loads no framework."""

import os
import time

from trainshed.errors import RunError
from trainshed.events import Note, emit
from trainshed.workers.network import this_worker, watch_peers


def introduce():
    emit(Note(f"worker {this_worker.rank}"))
    return this_worker.rank, this_worker.addresses


def suffer(rank, signal):
    """The others fail soon after, as a framework's collectives do."""
    if this_worker.rank == rank:
        time.sleep(0.3)
        os.kill(os.getpid(), signal)
    raise RunError("a peer is gone")


def wait_for_ever(rank=None, signal=None):
    if this_worker.rank == rank:
        if signal is None:
            raise ValueError("out of luck")
        os.kill(os.getpid(), signal)
    emit(Note("waiting"))
    time.sleep(3600)


def lose_touch(rank):
    """The worker lives on and the run hears it, but its peers do not reach it."""
    this_worker.timeout = 1
    if this_worker.rank == rank:
        this_worker.listener.close()
    watch_peers()
    time.sleep(3600)


def sleep(seconds):
    time.sleep(seconds)
    return this_worker.rank


def look(dataset, folder):
    files = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    return str(dataset.folder), (dataset.folder / "train.pixels").read_bytes(), files
