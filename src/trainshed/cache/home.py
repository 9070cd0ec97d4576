"""The home, where all state lives. It holds data, models and Secret blocks, so only its owner may read it."""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from trainshed.errors import InputError, Outage, Pruned

FOLDERS = ("artifacts", "audits", "cache", "drawn", "locks", "logs", "prefect", "unfinished")
DATABASES = ("mlflow.db", "prefect/prefect.db")
GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO

DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|database or disk is full")
MIN_FREE_BYTES = 2**16


def home() -> Path:
    """Return the home, which is created or made private first. Every path into it begins here."""
    chosen = os.environ.get("TRAINSHED_HOME")
    folder = Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("trainshed")
    if not _ensure_private_folder(folder):
        for name in FOLDERS:
            _ensure_private_folder(folder / name)
    for name in DATABASES:
        _make_private(folder / name)
    return folder


def check_home_is_writable() -> None:
    folder = home()
    if not os.access(folder, os.W_OK | os.X_OK) or not folder.is_dir():
        raise InputError(
            f"The home {folder} is not a folder that you can write to. Set TRAINSHED_HOME to one that is."
        )


def cache_folder(of_home: Path | None = None) -> Path:
    """Return the cache's folder. Anything in it can be deleted, and is rebuilt when it is next needed."""
    return (of_home or home()) / "cache"


def log_file(name: str) -> Path:
    folder = home() / "logs"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}.log"


@contextmanager
def explaining_a_full_disk(folder: Path) -> Iterator[None]:
    """Turn an error that a full disk caused into an `Outage` that says so.

    Use it inside any block that removes half-written files, since that frees space again.
    """
    try:
        yield
    except (Outage, Pruned):
        raise
    except Exception as error:
        size, _, free = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists()))
        is_full = size and free < MIN_FREE_BYTES  # Some network file systems give no figures at all.
        if not DISK_FULL.search(str(error)) and (not is_full or isinstance(error, InputError)):
            raise
        raise Outage(
            f"A disk is full, and {free / 1e6:,.0f} MB are free under {home()}. Make room there, or else "
            "under TMPDIR, and repeat the command. `trainshed gc --older-than 7d` frees old results."
        ) from error


def _ensure_private_folder(folder: Path) -> bool:
    with suppress(OSError):  # A dry run can do without it.
        folder.mkdir(stat.S_IRWXU, parents=True)
    return os.path.isdir(folder) and _make_private(folder)  # noqa: PTH112 - pathlib's raises without access


def _make_private(path: Path) -> bool:
    """Take the permissions of group and others away, if that is up to us. Return whether they are gone."""
    try:
        status = path.stat()
        if status.st_mode & GROUP_AND_OTHERS:
            if status.st_uid != os.geteuid() or _has_other_uses(path, status):
                return False
            path.chmod(stat.S_IMODE(status.st_mode) & ~GROUP_AND_OTHERS)
    except OSError:  # It is not there yet, or its file system is read-only or has no modes.
        return False
    return True


def _has_other_uses(path: Path, status: os.stat_result) -> bool:
    """Return whether it is a folder such as /tmp or the user's own, which other programs need."""
    own = Path(os.path.expanduser("~"))  # noqa: PTH111 - pathlib's raises for a user with no name
    return bool(status.st_mode & stat.S_ISVTX) or own.resolve().is_relative_to(path.resolve())
