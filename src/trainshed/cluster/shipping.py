"""Sends another host what a call's arguments point at: prepared data, weights and the user's code."""

from pathlib import Path
from typing import Any

from trainshed.cluster import receiving
from trainshed.cluster.remote import RemoteWorker, check_same_code
from trainshed.engines.settings import ModelSettings
from trainshed.events import Progress, emit
from trainshed.problems import Step
from trainshed.records import Dataset, Pretrained
from trainshed.sources.pretrained import checkpoint_files
from trainshed.store.code import find_module, fingerprint
from trainshed.store.digests import digest_of
from trainshed.store.entries import file_digests
from trainshed.workers.messages import Call

CHUNK_BYTES = 8 * 2**20
THERE = receiving.__name__


def ship(worker: RemoteWorker, call: Call) -> Call:
    """The same call, with its arguments pointing at that host's copies."""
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
    models = [value for value in call.arguments.values() if isinstance(value, ModelSettings)]
    datasets = [value for value in call.arguments.values() if isinstance(value, Dataset)]
    modules = [
        call.function.partition(":")[0],
        *(model.module for model in models),
        *(Step(dataset.problem, "objective").module for dataset in datasets),
    ]
    folders = [folder for model in models for folder in model.folders]
    ours = fingerprint(modules, folders)
    files = {}
    for kind, _, name in (part.partition(" ") for part in ours):
        if kind == "code" and not name.startswith("trainshed.") and (spec := find_module(name, folders)):
            source = Path(str(spec.origin))
            packages = name.split(".")[: None if spec.submodule_search_locations is not None else -1]
            files["/".join([*packages, source.name])] = source
    folder = _ship_files(worker, "code", files)
    check_same_code(worker.name, ours, worker.call(f"{THERE}:adopt_code", folder=folder, modules=modules))
    return folder


def _ship_pretrained(worker: RemoteWorker, pretrained: Pretrained | None) -> Pretrained | None:
    """A host may have no way to the Hub."""
    if pretrained is None:
        return None
    files = pretrained.files or checkpoint_files(pretrained.folder)
    entry = _ship_entry(worker, pretrained.folder, files, pretrained.digest)
    return pretrained.model_copy(update={"folder": worker.call(f"{THERE}:folder_of", entry=entry)})


def _ship_entry(worker: RemoteWorker, folder: Path, names: list[str], digest: str) -> str:
    """A host keeps what it has received, so the same data travels once."""
    entry: str | None = worker.call(f"{THERE}:find_entry", digest=digest)
    if entry is None:
        received = _ship_files(worker, "data", {name: folder / name for name in names})
        entry = worker.call(f"{THERE}:keep_entry", digest=digest, folder=received)
    return str(entry)


def _ship_files(worker: RemoteWorker, what: str, files: dict[str, Path]) -> Path:
    folder: Path = worker.call(f"{THERE}:new_folder", name=what)
    sent, total = 0, sum(file.stat().st_size for file in files.values())
    for name, file in files.items():
        with file.open("rb") as opened:
            for _ in range(file.stat().st_size // CHUNK_BYTES + 1):
                content = opened.read(CHUNK_BYTES)
                worker.call(f"{THERE}:append", file=folder / name, content=content)
                sent += len(content)
                emit(Progress(f"sending {what} to {worker.name.lower()}", sent, total))
    return folder
