"""Locks, leases and run markers for the processes that share a home. Each lapses when its holder dies."""

import itertools
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from trainshed.cache.digests import digest_of
from trainshed.cache.home import cache_folder, home
from trainshed.events import Note, check_cancelled, emit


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
        check_cancelled()
    try:
        yield
    finally:
        held.release()


@contextmanager
def leasing() -> Iterator[Callable[[str], None]]:
    """Yield a function that leases a cache folder, such as "train/DIGEST", so that `gc` leaves it alone.

    Take the lease before looking at the folder. It lasts until the block ends.
    """
    listing = home() / "locks" / "claims" / f"{uuid.uuid4().hex}.names"
    alive = FileLock(listing.with_suffix(".lock"), thread_local=False)

    def lease(name: str) -> None:
        with lock("claims"), listing.open("a") as names:
            print(name, file=names)
        with suppress(FileNotFoundError):
            os.utime(cache_folder() / name)  # Its age counts from its last use.

    with lock("claims"):
        alive.acquire()
    try:
        yield lease
    finally:
        with lock("claims"):
            alive.release()
            _remove_with_lock(listing)


@contextmanager
def live_leases() -> Iterator[set[str]]:
    """Yield the names that live processes have leased. No lease can be taken until the block ends."""
    with lock("claims"):
        names: set[str] = set()
        for listing in (home() / "locks" / "claims").glob("*.names"):
            try:
                with FileLock(listing.with_suffix(".lock"), timeout=0):
                    pass
                _remove_with_lock(listing)  # Its process was killed.
            except Timeout:
                names.update(listing.read_text().splitlines())
        yield names


@contextmanager
def run_marker(store: str, name: str | None = None, stays_on_error: bool = True) -> Iterator[str]:
    """Mark work in Prefect or MLflow as unfinished, and yield a name to tag that work with.

    If the process dies, a later run finds the name in `abandoned_markers` and cleans up. The marker also
    stays after an error, since cleaning up may have failed too.
    """
    marker = _marker_folder(store) / f"{name or uuid.uuid4().hex}.mark"
    with FileLock(marker.with_suffix(".lock")), ExitStack() as on_error:
        marker.touch()
        if not stays_on_error:
            on_error.callback(_remove_with_lock, marker)
        yield marker.stem
        _remove_with_lock(marker)


def abandoned_markers(store: str) -> Iterator[str]:
    """Yield the names of markers that no live process holds. Each is removed when the caller moves on."""
    for marker in list(_marker_folder(store).glob("*.mark")):
        with suppress(Timeout), FileLock(marker.with_suffix(".lock")).acquire(timeout=0):
            if marker.exists():
                yield marker.stem
            _remove_with_lock(marker)


def _marker_folder(store: str) -> Path:
    return home() / "unfinished" / "v1" / digest_of(store)[:16]


def _remove_with_lock(file: Path) -> None:
    file.unlink(missing_ok=True)
    file.with_suffix(".lock").unlink(missing_ok=True)
