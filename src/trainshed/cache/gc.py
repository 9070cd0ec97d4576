"""Garbage collection of the cache, its lock files and old logs. It never opens MLflow's store."""

import os
import re
import shutil
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from trainshed.cache.home import cache_folder, home
from trainshed.cache.locks import live_leases

ENTRY_NAME = re.compile(r"([0-9a-f]{32,64}|worker-\d+)(\.checkpoints|\.partial)?")
COMPILED = "compiled"  # PyTorch's own cache, which any live run may be using.
TRASH = "trash"
MIN_LOG_AGE = timedelta(days=1)


@dataclass(frozen=True)
class CacheItem:
    """One folder of the cache."""

    name: str  # Its path under the cache.
    size: int
    last_used: float

    @property
    def is_partial(self) -> bool:
        """Whether it is a staging folder. With no lease on it, a killed run left it behind."""
        return self.name.endswith(".partial")

    def is_leased(self, leases: set[str]) -> bool:
        return bool(leases) if self.name == COMPILED else self.name.partition(".")[0] in leases


@dataclass(frozen=True)
class GcResult:
    removed: list[CacheItem]
    kept: list[CacheItem]
    in_use: list[CacheItem]  # Those of `kept` that a live run has leased.


def collect(older_than: timedelta | None, max_size: int | None, dry_run: bool) -> GcResult:
    """Remove what is too old, and then the least recently used until the cache fits. Leased folders stay."""
    stored = _list_items()
    with live_leases() as leases:
        free = [each for each in stored if not each.is_leased(leases)]
        removed = _choose(free, sum(each.size for each in stored), older_than, max_size)
        if not dry_run:
            for each in removed:
                _move_to_trash(each)
            _remove_locks(leases)
    if older_than is not None:
        removed += _remove_logs(older_than, dry_run)
    if not dry_run:  # Outside the lock, so that no run waits for a long deletion.
        for folder in (cache_folder() / TRASH).glob("*"):
            shutil.rmtree(folder, ignore_errors=True)
    gone = set(removed)
    kept = [each for each in stored if each not in gone]
    return GcResult(removed, kept, [each for each in kept if each.is_leased(leases)])


def _remove_locks(leases: set[str]) -> None:
    """Remove the entries' lock files. A run leases an entry before it locks it, so these are not held."""
    for file in (home() / "locks").glob("*/*.lock"):
        name = f"{file.parent.name}/{file.stem}"
        if re.fullmatch(r"[0-9a-f]{32}", file.stem) and file.parent.name != "claims" and name not in leases:
            file.unlink(missing_ok=True)


def _remove_logs(older_than: timedelta, dry_run: bool) -> list[CacheItem]:
    """Remove the logs that failed runs and commands have left. A run may be writing to one of today."""
    removed = []
    for file in sorted((home() / "logs").glob("*-*.log")):
        with suppress(FileNotFoundError):
            status = file.stat()
            if time.time() - status.st_mtime >= max(older_than, MIN_LOG_AGE).total_seconds():
                removed.append(CacheItem(f"../logs/{file.name}", status.st_size, status.st_mtime))
                if not dry_run:
                    file.unlink()
    return removed


def _choose(
    free: list[CacheItem], size: int, older_than: timedelta | None, max_size: int | None
) -> list[CacheItem]:
    chosen, now = [], time.time()
    for each in sorted(free, key=lambda each: (not each.is_partial, each.last_used)):
        is_old = older_than is not None and now - each.last_used >= older_than.total_seconds()
        if each.is_partial or is_old or (max_size is not None and size > max_size):
            chosen.append(each)
            size -= each.size
    return chosen


def _list_items() -> list[CacheItem]:
    cache = cache_folder()
    entries = [
        each for each in cache.glob("*/*") if ENTRY_NAME.fullmatch(each.name) and each.parent.name != TRASH
    ]
    found = []
    for folder in [*entries, cache / COMPILED]:
        with suppress(FileNotFoundError):  # A run has renamed it since.
            if folder.is_dir() and not folder.is_symlink():
                size, last_used, linked = _measure(folder)
                found.append((CacheItem(folder.relative_to(cache).as_posix(), size, last_used), linked))
    # A file with several names counts for the folder that was used last, since only its removal frees it.
    stored, counted = [], set[int]()
    for each, linked in sorted(found, key=lambda pair: (pair[0].is_partial, -pair[0].last_used)):
        stored.append(replace(each, size=each.size + sum(linked[inode] for inode in linked.keys() - counted)))
        counted |= linked.keys()
    return stored


def _measure(folder: Path) -> tuple[int, float, dict[int, int]]:
    """Return the size of the folder's own files, its last use, and the sizes of its hard links by inode."""
    size, last_used, linked = 0, folder.stat().st_mtime, {}
    for parent, _, names in os.walk(folder):
        last_used = max(last_used, Path(parent).stat().st_mtime)
        for name in names:
            with suppress(FileNotFoundError):
                status = Path(parent, name).lstat()
                if status.st_nlink > 1:
                    linked[status.st_ino] = status.st_size
                else:
                    size += status.st_size
    return size, last_used, linked


def _move_to_trash(stored: CacheItem) -> None:
    """Rename the folder in one step, so that no run finds half of it."""
    trash = cache_folder() / TRASH
    trash.mkdir(exist_ok=True)
    with suppress(FileNotFoundError):
        (cache_folder() / stored.name).rename(trash / uuid.uuid4().hex)
