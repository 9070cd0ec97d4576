"""The `check_data` task: calls the user's `hooks.check_data`, which can stop the run."""

from contextlib import closing

from trainshed.cache.keys import Key
from trainshed.problems.problem import Problem
from trainshed.records import Dataset, Record
from trainshed.runtime.task import Job, cached_task
from trainshed.workers.process import Worker


def _key(hook: str, problem: Problem, dataset: Dataset) -> Key:
    return Key(settings={"hooks": {"check_data": hook}}, inputs={"the prepared data": dataset.digest})


def _is_outdated(*_: object, **__: object) -> str:
    return "a check runs every time"  # It may ask whether the data is fresh, which no key can know.


@cached_task(_key, is_outdated=_is_outdated)
def check_data(job: Job, hook: str, problem: Problem, dataset: Dataset) -> Record:
    """Call your own check of today's data. If it raises or returns False, nothing is trained."""
    with closing(job.workers.slot("check-data", Worker)) as workers:
        workers.any().call("trainshed.problems.hooks:check_data", hook=hook, problem=problem, dataset=dataset)
    return Record()
