"""The far end of shipping: what a worker on another host does with the files that it is sent."""

import functools
import importlib
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from trainshed.store.claims import claiming
from trainshed.store.code import fingerprint
from trainshed.store.entries import Entry
from trainshed.store.home import cache_folder
from trainshed.store.locks import lock

_for_life = ExitStack()


def scratch_folder(worker: int) -> Path:
    """Lasts for one run."""
    return cache_folder() / "received" / f"worker-{worker}.partial"


def new_folder(name: str) -> Path:
    scratch = scratch_folder(os.getpid())
    _claimer()(f"{scratch.parent.name}/{scratch.stem}")
    folder = scratch / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def append(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as opened:
        opened.write(content)


def find_entry(digest: str) -> str | None:
    entry = _entry(digest)
    return None if entry.read() is None else entry.name


def keep_entry(digest: str, folder: Path) -> str:
    entry = _entry(digest)
    with lock(entry.name):
        if entry.read() is None:  # Hosts may share a home.
            entry.commit(folder, {})
    return entry.name


def folder_of(entry: str) -> Path:
    return cache_folder() / entry


def adopt_code(folder: Path, modules: list[str]) -> dict[str, str]:
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    return fingerprint(modules)


def _entry(digest: str) -> Entry:
    entry = Entry("received", {"input files": digest})
    _claimer()(entry.name)
    return entry


@functools.cache
def _claimer() -> Callable[[str], None]:
    """This process serves one run, so its claims end with it."""
    return _for_life.enter_context(claiming())
