"""Marks of what a process has begun in MLflow or Prefect, so that a later one can end it after a kill."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from trainshed.store.digests import digest_of
from trainshed.store.home import home


@contextmanager
def marked(place: str, name: str | None = None, stays_on_error: bool = True) -> Iterator[str]:
    """Yields a name to put on the work. After an error the mark stays, since tidying may have failed too."""
    mark = _folder(place) / f"{name or uuid.uuid4().hex}.mark"
    with _lock_of(mark), ExitStack() as on_error:
        mark.touch()
        if not stays_on_error:
            on_error.callback(_remove, mark)
        yield mark.stem
        _remove(mark)


def abandoned(place: str) -> Iterator[str]:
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
