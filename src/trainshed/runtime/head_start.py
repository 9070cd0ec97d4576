"""Starts a run's worker before its first task, if a plan shows that it will need one.

The worker then imports its framework while Prefect and MLflow start.
"""

import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from trainshed.cache.home import log_file
from trainshed.config.schema import Config
from trainshed.config.search import SearchConfig
from trainshed.events import Progress, listening
from trainshed.problems.packaging import EVALUATION
from trainshed.problems.problem import Problem
from trainshed.runtime.display import Display
from trainshed.runtime.dry_run import DryRunSession
from trainshed.runtime.resolution import resolve_pretrained
from trainshed.runtime.task import Task, Unknown, using
from trainshed.weights.pretrained import without_the_hub
from trainshed.workers.group import Workers
from trainshed.workers.torchrun import current_launch

WITHOUT_A_WORKER = ("validate", "check_data", "register", "promote_refit", "after_promotion", "publish")


def new_workers(config: Config) -> Workers:
    """Return a run's workers, of which none has started."""
    return Workers(
        log_file(f"worker-{uuid.uuid4().hex}"), config.problem.setting("TUNING") | config.model.tuning
    )


def start_if_needed(workers: Workers, flow: Callable[[Config], None], config: Config, refresh: bool) -> None:
    """Plan the run up to its first real work, with no network, and start a worker for that work."""
    places = [place for each in config.data.locations().values() for place in each]
    is_local = all(place.kind in ("path", "digits") or place.sha256 for place in places)
    if not is_local or current_launch() or config.benchmark or isinstance(config, SearchConfig):
        return
    session = _Planner(config, refresh)
    # The run itself will meet any error again, and record it.
    with suppress(Exception), without_the_hub(), using(session), listening(session.on_event):
        try:
            flow(config)
        except _HasWork:
            workers.start_early(_modules(config))
        finally:
            session.bar.clear()


def _modules(config: Config) -> list[str]:
    framework = resolve_pretrained(config.model, config.data).framework
    problem = Problem(config.problem.name, config.problem.folders, framework)
    return [
        *([f"trainshed.engines.{framework}.diagnostics"] if framework else []),
        *([problem.module("fit")] if problem.is_packaged else []),
        EVALUATION,
    ]


class _HasWork(Exception):
    pass


class _Planner(DryRunSession):
    def __init__(self, config: Config, refresh: bool) -> None:
        super().__init__(config, refresh)
        self.bar = Display()

    def call(self, task: Task[Any, Any], arguments: dict[str, Any]) -> Any:
        result = super().call(task, arguments)
        if isinstance(result, Unknown) and task.name not in WITHOUT_A_WORKER:
            raise _HasWork
        return result

    def on_event(self, event: object) -> None:
        """Show only the progress of reading new files, which the run then need not read again."""
        if isinstance(event, Progress) and (line := self.bar.progress(event)):
            self.bar.line(line)

    def _preview(self, *_: object) -> None:
        pass
