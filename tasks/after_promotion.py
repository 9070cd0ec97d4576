"""The `after_promotion` task: calls the user's `hooks.after_promotion` when the champion has changed."""

from contextlib import closing

from trainshed.cache.keys import Key
from trainshed.errors import InputError, Outage, RunError
from trainshed.events import warn
from trainshed.gate.records import Champion, Registration
from trainshed.problems.problem import Problem
from trainshed.records import Record
from trainshed.runtime.summary import TaskSummary
from trainshed.runtime.task import Job, Unknown, cached_task, current_session
from trainshed.tracking.location import tracking_uri
from trainshed.workers.process import Worker

REASON = "the champion has changed"


def _key(hook: str, problem: Problem, registration: Registration) -> Key:
    return Key(settings={"register": {"name": registration.name}})


@cached_task(_key, is_outdated=lambda *_, **__: REASON)
def after_promotion(job: Job, hook: str, problem: Problem, registration: Registration) -> Record:
    """Call your own function with the new champion."""
    registry = job.run.registry(registration.name)
    version, previous = registry.champion(), registry.last_announced()
    if version and version != previous:  # An equal run may have been here first.
        with closing(job.workers.slot("after-promotion", Worker)) as workers:
            workers.any().call(
                "trainshed.problems.hooks:after_promotion",
                hook=hook,
                problem=problem,
                tracking_uri=tracking_uri(),
                name=registry.name,
                version=version,
                previous=previous or None,
            )
        registry.record_announced(version)
    return Record()


def announce_champion(hook: str, problem: Problem, registration: Registration, before: Champion) -> None:
    """Call the task if the hook has not yet seen the champion, which may also have been chosen by hand.

    A failure is only a warning, and the next run tries again.
    """
    session = current_session()
    if session.run is None:
        if isinstance(registration, Unknown):
            after_promotion(hook, problem, registration)
        return
    registry = session.run.registry(registration.name)
    if (seen := registry.last_announced()) is None:
        registry.record_announced(seen := before.version)
    if (champion := registry.champion()) in (None, seen):
        return
    try:
        after_promotion(hook, problem, registration)
    except Outage:
        raise
    except (InputError, RunError) as error:
        session.summary.tasks.append(TaskSummary(name=after_promotion.name, cached=False, reason=REASON))
        warn(
            f"hooks.after_promotion failed. Version {champion} stays champion, and the next run tries "
            f"again. {error}"
        )
