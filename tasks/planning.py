"""The session of `--dry-run`: goes through a flow's steps, and runs none."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from trainshed.config.schema import Config
from trainshed.events import Caution, Event, listening
from trainshed.summary import Summary, TaskSummary
from trainshed.tasks.definition import Task, using
from trainshed.tasks.lookup import Hit, look_up


@dataclass(frozen=True)
class Unknown:
    """Stands for the result of a task that would run."""

    task: str


class Plan:
    def __init__(self, config: Config, refresh: bool) -> None:
        self.refresh = refresh
        self.summary = Summary(recipe=config.recipe, dry_run=True, warnings=list(config.warnings))
        self.part = ""

    @contextmanager
    def child(self, name: str) -> Iterator[None]:
        self.part = name
        yield
        self.part = ""

    def call(self, task: Task[Any, Any], arguments: dict[str, Any]) -> Any:
        values = [
            each for value in arguments.values() for each in (value if isinstance(value, list) else [value])
        ]
        awaited = dict.fromkeys(value.task for value in values if isinstance(value, Unknown))
        if awaited:
            reason = f"unless the same comes out of {' and '.join(awaited)}"
        else:
            found = look_up(
                task, task.entry(**arguments), arguments, self.summary.recipe + self.part, run=None
            )
            if isinstance(found, Hit) and not self.refresh:
                self.summary.tasks.append(TaskSummary(name=task.name, part=self.part, cached=True, reason=""))
                return found.record
            reason = "" if isinstance(found, Hit) else found.reason
        self.summary.tasks.append(
            TaskSummary(
                name=task.name, part=self.part, cached=False, reason="--refresh" if self.refresh else reason
            )
        )
        return Unknown(task.name)

    def hear(self, event: Event) -> None:
        if isinstance(event, Caution):
            self.summary.warnings.append(event.text)


def plan(steps: Callable[[Config], None], config: Config, refresh: bool) -> Summary:
    session = Plan(config, refresh)
    with using(session), listening(session.hear):
        steps(config)
    return session.summary
