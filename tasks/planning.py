"""The session of `--dry-run`: goes through a flow's steps, and runs none."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from trainshed.config.schema import Config
from trainshed.events import Caution, Event, listening
from trainshed.summary import Summary, TaskSummary
from trainshed.tasks.definition import Part, Task, Unknown, using
from trainshed.tasks.lookup import Hit, look_up


class Plan:
    workers = display = run = None

    def __init__(self, config: Config, refresh: bool) -> None:
        self.refresh, self.lineage = refresh, config.lineage
        self.summary = Summary(recipe=config.recipe, dry_run=True, warnings=list(config.warnings))
        self.part = Part("")

    @contextmanager
    def child(self, part: Part) -> Iterator[None]:
        self.part = part
        try:
            yield
        finally:
            self.part = Part("")

    def speaking_as(self, name: str) -> AbstractContextManager[None]:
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
        return Unknown(task.name)

    def hear(self, event: Event) -> None:
        if isinstance(event, Caution):
            self.summary.warnings.append(event.text)


def plan(flow: Callable[[Config], None], config: Config, refresh: bool) -> Summary:
    session = Plan(config, refresh)
    with using(session), listening(session.hear):
        flow(config)
    return session.summary
