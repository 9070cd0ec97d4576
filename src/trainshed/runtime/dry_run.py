"""The session of `--dry-run`, which goes through a flow and notes which tasks would run, and why."""

import functools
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


def plan(flow: Callable[[Config], None], config: Config, refresh: bool) -> Summary:
    """Go through the flow without running a task, and return the summary of what would happen."""
    session = DryRunSession(config, refresh)
    with using(session), listening(session.on_event):
        flow(config)
    return session.summary


class DryRunSession:
    workers = display = run = None

    def __init__(self, config: Config, refresh: bool) -> None:
        self.refresh, self.lineage = refresh, config.lineage
        self.summary = Summary(recipe=config.recipe, dry_run=True, warnings=list(config.warnings))
        self.child_run = ChildRun("")
        self.source_notes: list[str] = []

    @contextmanager
    def child(self, child: ChildRun) -> Iterator[None]:
        self.child_run = child
        try:
            yield
        finally:
            self.child_run = ChildRun("")

    def reporting_as(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def call(self, task: Task[Any, Any], arguments: dict[str, Any]) -> Any:
        """Return the task's stored result, or an `Unknown` if the task would run."""
        values = [
            each for value in arguments.values() for each in (value if isinstance(value, list) else [value])
        ]
        upstream = dict.fromkeys(value.task for value in values if isinstance(value, Unknown))
        summarize = functools.partial(TaskSummary, name=task.name, part=self.child_run.name)
        if upstream:
            reason = f"unless the same comes out of {' and '.join(upstream)}"
        else:
            lineage = self.lineage + self.child_run.identity
            found = look_up(task, task.entry(**arguments), arguments, lineage, run=None)
            if isinstance(found, Hit) and not self.refresh:
                self.summary.tasks.append(summarize(cached=True, reason=""))
                self.summary.add_source_notes(found.stored.source_notes)
                return found.record
            reason = "" if isinstance(found, Hit) else found.reason
        self.summary.tasks.append(summarize(cached=False, reason="--refresh" if self.refresh else reason))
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
            self.summary.add_source_notes(self.source_notes)

    def on_event(self, event: Event) -> None:
        if isinstance(event, WarningEvent) and event.text not in self.summary.warnings:
            self.summary.warnings.append(event.text)
        elif isinstance(event, SourceNote):
            self.source_notes.append(event.text)
