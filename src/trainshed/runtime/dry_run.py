"""The session of `--dry-run`: goes through a flow's steps, and runs none."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from trainshed.config.schema import Config
from trainshed.data.formats.tables import is_table
from trainshed.data.settings import DataSettings
from trainshed.data.sources.fetch import open_in_place, open_source
from trainshed.events import Event, SourceNote, WarningEvent, listening
from trainshed.records import Source
from trainshed.runtime.lookup import Hit, look_up
from trainshed.runtime.summary import Summary, TaskSummary
from trainshed.runtime.task import ChildRun, Task, Unknown, using

MAX_PREVIEW_BYTES = 50_000_000


class Plan:
    workers = display = run = None

    def __init__(self, config: Config, refresh: bool) -> None:
        self.refresh, self.lineage = refresh, config.lineage
        self.summary = Summary(recipe=config.recipe, dry_run=True, warnings=list(config.warnings))
        self.part = ChildRun("")
        self.readings: list[str] = []

    @contextmanager
    def child(self, part: ChildRun) -> Iterator[None]:
        self.part = part
        try:
            yield
        finally:
            self.part = ChildRun("")

    def reporting_as(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def call(self, task: Task[Any, Any], arguments: dict[str, Any]) -> Any:
        values = [
            each for value in arguments.values() for each in (value if isinstance(value, list) else [value])
        ]
        awaited = dict.fromkeys(value.task for value in values if isinstance(value, Unknown))
        if awaited:
            reason = f"unless the same comes out of {' and '.join(awaited)}"
        else:
            found = look_up(
                task, task.entry(**arguments), arguments, self.lineage + self.part.identity, run=None
            )
            if isinstance(found, Hit) and not self.refresh:
                self.summary.tasks.append(
                    TaskSummary(name=task.name, part=self.part.name, cached=True, reason="")
                )
                self.summary.note_readings(found.stored.readings)
                return found.record
            reason = "" if isinstance(found, Hit) else found.reason
        self.summary.tasks.append(
            TaskSummary(
                name=task.name,
                part=self.part.name,
                cached=False,
                reason="--refresh" if self.refresh else reason,
            )
        )
        if task.name == "prepare" and not self.summary.source:
            self._preview(arguments["source"], arguments["data"])
        return Unknown(task.name)

    def _preview(self, source: Source | Unknown, data: DataSettings) -> None:
        """Read the source's layout, if nothing must be fetched or unpacked, and no large table read."""
        opened = open_in_place(data) if isinstance(source, Unknown) else open_source(source, data)
        tables = [
            path
            for files in opened.values()
            for path in [files.table, *(files.root / name for name in files.digests if is_table(name))]
        ]
        if (
            data.layout_reader
            and sum(path.stat().st_size for path in tables if path and path.exists()) < MAX_PREVIEW_BYTES
        ):
            for files in opened.values():
                pkgutil.resolve_name(data.layout_reader)(files, data)
            self.summary.note_readings(self.readings)

    def hear(self, event: Event) -> None:
        if isinstance(event, WarningEvent) and event.text not in self.summary.warnings:
            self.summary.warnings.append(event.text)
        elif isinstance(event, SourceNote):
            self.readings.append(event.text)


def plan(flow: Callable[[Config], None], config: Config, refresh: bool) -> Summary:
    session = Plan(config, refresh)
    with using(session), listening(session.hear):
        flow(config)
    return session.summary
