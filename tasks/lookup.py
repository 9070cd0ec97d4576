"""Whether a task's stored result can be used, and if not, why."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from trainshed.errors import some_of
from trainshed.events import Metrics
from trainshed.records import Record
from trainshed.store.atomic import read_json, write_json
from trainshed.store.dependencies import changed_dependencies
from trainshed.store.digests import digest_of
from trainshed.store.entries import Entry
from trainshed.store.home import cache_folder
from trainshed.store.keys import explain_change
from trainshed.tasks.definition import Task
from trainshed.tasks.dependencies import DEPENDENCIES

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun


class Stored(BaseModel):
    """A result, with what the task reported on the way, so that a cached run logs the same."""

    record: dict[str, Any]
    metrics: list[Metrics]
    cautions: list[str]
    readings: list[str] = []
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
    try:
        stored = Stored.model_validate(entry.read())
        record = task.signature.return_annotation.model_validate(stored.record)
    except ValidationError:
        return Miss(_why_absent(entry, lineage))
    if changed := changed_dependencies(entry.folder / DEPENDENCIES, entry.code_folders):
        return Miss(f"{some_of(changed)} changed")
    if task.is_outdated and (reason := task.is_outdated(run, record, **arguments)):
        return Miss(reason)
    return Hit(stored, record)


def remember_key(entry: Entry, lineage: str) -> None:
    """So that the next miss can say what has changed."""
    if read_json(_last_key_file(entry, lineage)) != entry.parts:
        write_json(_last_key_file(entry, lineage), entry.parts)


def _why_absent(entry: Entry, lineage: str) -> str:
    last = read_json(_last_key_file(entry, lineage))
    if entry.folder.exists() or last == entry.parts:
        return "its stored output is missing or damaged"
    if any(entry.checkpoints.glob("[!.]*")):
        return "an unfinished run left a checkpoint"
    return explain_change(last, entry.parts) if last else "not run before"


def _last_key_file(entry: Entry, lineage: str) -> Path:
    return cache_folder() / "last-keys" / "v1" / f"{digest_of([lineage, entry.task])}.json"
