"""Looks up a task's stored result, and says why there is none that can be used."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.dependencies import (
    Dependencies,
    changed_dependencies,
    read_dependencies,
    recording,
    write_dependencies,
)
from trainshed.cache.digests import digest_of
from trainshed.cache.entries import Entry
from trainshed.cache.home import cache_folder
from trainshed.cache.keys import explain_change
from trainshed.errors import list_some
from trainshed.events import Event, FilesRead, Listener, Metrics, Note, listening
from trainshed.records import REPORT, Record
from trainshed.runtime.task import Task

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun

DEPENDENCIES = Path(REPORT, "dependencies.json")
# In a folder of its own: a worker clears half-written files out of the checkpoints' folder.
CHECKPOINT_DEPENDENCIES = Path(".read", "dependencies.json")


class Stored(BaseModel):
    """A result, with what the task reported on the way, so that a cached run logs the same."""

    record: dict[str, Any]
    metrics: list[Metrics]
    warnings: list[str]
    source_notes: list[str] = []  # Notes on how the source was read.
    run_id: str
    run_path: str


@dataclass(frozen=True)
class Hit:
    stored: Stored
    record: Record


@dataclass(frozen=True)
class Miss:
    reason: str


def look_up(
    task: Task[Any, Any], entry: Entry, arguments: dict[str, Any], lineage: str, run: "TrackedRun | None"
) -> Hit | Miss:
    """Return the stored result if it is whole, and neither its dependencies nor `is_outdated` object."""
    try:
        stored = Stored.model_validate(entry.read())
        record = task.signature.return_annotation.model_validate(stored.record)
    except ValidationError:
        return Miss(_explain_miss(entry, lineage))
    if changed := changed_dependencies(entry.folder / DEPENDENCIES, entry.code_folders):
        return Miss(f"{list_some(changed)} changed")
    if task.is_outdated and (reason := task.is_outdated(run, record, **arguments)):
        return Miss(reason)
    return Hit(stored, record)


def remember_key(entry: Entry, lineage: str) -> None:
    """Store the key, so that the next miss can say what has changed."""
    if read_json(_last_key_file(entry, lineage)) != entry.parts:
        write_json(_last_key_file(entry, lineage), entry.parts)


def has_outdated_checkpoints(entry: Entry) -> bool:
    """Return whether a file that a user's code read has changed since the checkpoints were written."""
    return bool(changed_dependencies(entry.checkpoints / CHECKPOINT_DEPENDENCIES, entry.code_folders))


@contextmanager
def recording_dependencies(entry: Entry, out: Path, listener: Listener) -> Iterator[None]:
    """Record what a user's code reads inside the block, and store that in `out` and with the checkpoints.

    Events other than a worker's list of files go on to `listener`.
    """
    modules = [name.removeprefix("code ") for name in entry.parts if name.startswith("code ")]
    user_modules = [module for module in modules if module.partition(".")[0] != "trainshed"]
    keyed = tuple(
        f"/{module.replace('.', '/')}{end}" for module in user_modules for end in (".py", "/__init__.py")
    )
    if has_outdated_checkpoints(entry):
        listener(Note("starting from the beginning, since a file that the checkpoint depends on has changed"))
        entry.discard_checkpoints()
    resumed, on_worker = read_dependencies(entry.checkpoints / CHECKPOINT_DEPENDENCIES), Dependencies()

    def write(file: Path) -> None:
        found = resumed | on_worker | here.dependencies()
        # A warm worker also reports what it read for earlier tasks.
        unkeyed = {name: state for name, state in found.items() if user_modules and not name.endswith(keyed)}
        write_dependencies(file, unkeyed, entry.code_folders)

    def on_event(event: Event) -> None:
        nonlocal on_worker
        if isinstance(event, FilesRead):
            on_worker = event.dependencies
            write(entry.checkpoints / CHECKPOINT_DEPENDENCIES)
        else:
            listener(event)

    with recording() as here, listening(on_event):
        yield
    write(out / DEPENDENCIES)


def _explain_miss(entry: Entry, lineage: str) -> str:
    last = read_json(_last_key_file(entry, lineage))
    if entry.folder.exists() or last == entry.parts:
        return "its stored output is missing or damaged"
    if any(entry.checkpoints.glob("[!.]*")):
        return "an unfinished run left a checkpoint"
    return explain_change(last, entry.parts) if last else "not run before"


def _last_key_file(entry: Entry, lineage: str) -> Path:
    return cache_folder() / "last-keys" / "v1" / f"{digest_of([lineage, entry.task])}.json"
