"""Locks between the processes that share a home. The system frees one when its holder dies."""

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
    """Yields a function that takes a name such as "train/DIGEST". Call it before looking at the folder."""
    listing = home() / "locks" / "claims" / f"{uuid.uuid4().hex}.names"
    alive = FileLock(listing.with_suffix(".lock"), thread_local=False)

    def claim(name: str) -> None:
        with lock("claims"), listing.open("a") as names:
            print(name, file=names)
        with suppress(FileNotFoundError):
            os.utime(cache_folder() / name)  # Its age counts from its last use.

    with lock("claims"):
        alive.acquire()
    try:
        yield claim
    finally:
        with lock("claims"):
            alive.release()
            _forget(alive.lock_file)


@contextmanager
def live_leases() -> Iterator[set[str]]:
    """Nothing further can be claimed until the block ends."""
    with lock("claims"):
        names: set[str] = set()
        for listing in (home() / "locks" / "claims").glob("*.names"):
            try:
                with FileLock(listing.with_suffix(".lock"), timeout=0):
                    pass
                _forget(listing)  # Its process was killed.
            except Timeout:
                names.update(listing.read_text().splitlines())
        yield names


def _forget(file: str | Path) -> None:
    for suffix in (".names", ".lock"):
        Path(file).with_suffix(suffix).unlink(missing_ok=True)


@contextmanager
def run_marker(place: str, name: str | None = None, stays_on_error: bool = True) -> Iterator[str]:
    """Yields a name to put on the work. After an error the mark stays, since tidying may have failed too."""
    mark = _folder(place) / f"{name or uuid.uuid4().hex}.mark"
    with _lock_of(mark), ExitStack() as on_error:
        mark.touch()
        if not stays_on_error:
            on_error.callback(_remove, mark)
        yield mark.stem
        _remove(mark)


def abandoned_markers(place: str) -> Iterator[str]:
    """Names that no live process holds. Each mark is removed once the caller asks for the next."""
    for mark in list(_folder(place).glob("*.mark")):
        with suppress(Timeout), _lock_of(mark).acquire(timeout=0):
            if mark.exists():
                yield mark.stem
            _remove(mark)


def _folder(place: str) -> Path:
    return home() / "unfinished" / "v1" / digest_of(place)[:16]


def _lock_of(mark: Path) -> BaseFileLock:
    return FileLock(mark.with_suffix(".lock"))


def _remove(mark: Path) -> None:
    for file in (mark, mark.with_suffix(".lock")):
        file.unlink(missing_ok=True)
