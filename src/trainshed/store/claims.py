"""Which folders of the cache a live process is using, so that `trainshed gc` leaves them."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trainshed.store.home import cache_folder, home
from trainshed.store.locks import lock


@contextmanager
def claiming() -> Iterator[Callable[[str], None]]:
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
def live_claims() -> Iterator[set[str]]:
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
