"""Sends another host what a call's arguments point at: prepared data, weights and the user's code."""

import functools
import importlib
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from trainshed.cache.digests import digest_of
from trainshed.cache.entries import Entry, file_digests
from trainshed.cache.home import cache_folder
from trainshed.cache.keys import fingerprint, imported_by, relative_path
from trainshed.cache.locks import leasing, lock
from trainshed.events import Progress, emit
from trainshed.records import Dataset, Pretrained
from trainshed.settings import ModelSettings
from trainshed.weights.pretrained import checkpoint_files
from trainshed.workers.calls import Call, Reference
from trainshed.workers.remote import RemoteWorker, check_same_code

CHUNK_BYTES = 8 * 2**20

_until_exit = ExitStack()


def ship(worker: RemoteWorker, call: Call) -> Call:
    """Copy what the call needs to the worker's host, and return the call with the paths of those copies."""
    code = _ship_code(worker, call)
    arguments: dict[str, Any] = {}
    for name, value in call.arguments.items():
        if isinstance(value, Dataset):
            digests = file_digests(value.folder)
            value = value.model_copy(
                update={"entry": _ship_entry(worker, value.folder, list(digests), digest_of(digests))}
            )
        elif isinstance(value, ModelSettings):
            value = value.model_copy(
                update={"folders": [code], "pretrained": _ship_pretrained(worker, value.pretrained)}
            )
        elif isinstance(value, Path):
            files = {file.relative_to(value).as_posix(): file for file in value.rglob("*") if file.is_file()}
            value = _ship_files(worker, name, files)
        arguments[name] = value
    return Call(call.function, arguments, [], call.environment)


def _ship_code(worker: RemoteWorker, call: Call) -> Path:
    """Send the user's modules, and check that the host then has the same code as we do."""
    models = [value for value in call.arguments.values() if isinstance(value, ModelSettings)]
    functions = [call.function, *(value for value in call.arguments.values() if isinstance(value, Reference))]
    modules = [*(function.partition(":")[0] for function in functions), *(model.module for model in models)]
    folders = [folder for model in models for folder in model.folders]
    ours = fingerprint(modules, folders)
    sources, _ = imported_by(modules, folders, with_trainshed=False)
    files = {relative_path(name, file).as_posix(): file for name, file in sources.items()}
    folder = _ship_files(worker, "code", files)
    check_same_code(worker.name, ours, worker.call(f"{__name__}:adopt_code", folder=folder, modules=modules))
    return folder


def _ship_pretrained(worker: RemoteWorker, pretrained: Pretrained | None) -> Pretrained | None:
    """Send the pretrained weights, since a host may not reach the Hub."""
    if pretrained is None:
        return None
    files = pretrained.files or checkpoint_files(pretrained.folder)
    entry = _ship_entry(worker, pretrained.folder, files, pretrained.digest)
    return pretrained.model_copy(update={"folder": worker.call(f"{__name__}:folder_of", entry=entry)})


def _ship_entry(worker: RemoteWorker, folder: Path, names: list[str], digest: str) -> str:
    """Send files as a cache entry and return its name. A host keeps it, so the same data travels once."""
    entry: str | None = worker.call(f"{__name__}:find_entry", digest=digest)
    if entry is None:
        received = _ship_files(worker, "data", {name: folder / name for name in names})
        entry = worker.call(f"{__name__}:keep_entry", digest=digest, folder=received)
    return str(entry)


def _ship_files(worker: RemoteWorker, what: str, files: dict[str, Path]) -> Path:
    folder: Path = worker.call(f"{__name__}:new_folder", name=what)
    sent, total = 0, sum(file.stat().st_size for file in files.values())
    for name, file in files.items():
        with file.open("rb") as opened:
            for _ in range(file.stat().st_size // CHUNK_BYTES + 1):
                content = opened.read(CHUNK_BYTES)
                worker.call(f"{__name__}:append", file=folder / name, content=content)
                sent += len(content)
                emit(Progress(f"sending {what} to {worker.name.lower()}", sent, total))
    return folder


# The functions below run on the receiving host.


def scratch_folder(worker: int) -> Path:
    """Return where the worker with this process id receives files. The folder lasts for one run."""
    return cache_folder() / "received" / f"worker-{worker}.partial"


def new_folder(name: str) -> Path:
    scratch = scratch_folder(os.getpid())
    _leaser()(f"{scratch.parent.name}/{scratch.stem}")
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
    """Make the received code importable, and return the fingerprint of `modules`."""
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    return fingerprint(modules)


def _entry(digest: str) -> Entry:
    entry = Entry("received", {"input files": digest})
    _leaser()(entry.name)
    return entry


@functools.cache
def _leaser() -> Callable[[str], None]:
    """Return a function that leases a cache entry until this process, which serves one run, ends."""
    return _until_exit.enter_context(leasing())
