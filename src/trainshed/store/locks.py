"""Locks between the processes that share a home. The system frees one when its holder dies."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import BaseFileLock, FileLock, Timeout

from trainshed.events import Note, check_in, emit
from trainshed.store.home import home


def lock(name: str) -> BaseFileLock:
    # Outside the cache, so that deleting the cache cannot hand a held lock to a second process.
    return FileLock(home() / "locks" / f"{name}.lock")


@contextmanager
def waiting_for(name: str, explanation: str) -> Iterator[None]:
    """Hold a lock, and say why if that means a wait."""
    held = lock(name)
    for waited in itertools.count():
        with suppress(Timeout):
            held.acquire(timeout=1)
            break
        if not waited:
            emit(Note(explanation))
        check_in()
    try:
        yield
    finally:
        held.release()
