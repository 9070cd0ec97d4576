"""Runs a task as a Prefect task, and keeps Prefect's cache in step with ours."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import prefect
from prefect.cache_policies import CachePolicy
from prefect.results import ResultRecord  # type: ignore[attr-defined]
from prefect.states import Failed

from trainshed.cache.entries import Entry
from trainshed.cache.home import cache_folder
from trainshed.errors import Pruned
from trainshed.records import Record
from trainshed.runtime.task import Task
from trainshed.workers.calls import LostWorker

RESULT_FILE = "prefect-result.json"


@dataclass
class EntryPolicy(CachePolicy):
    """Keys Prefect's cache by our entry's name.

    Prefect's own policies miss helpers' code, mix up tasks, or never hit across runs. The key is worked out
    beforehand, because Prefect only logs a policy that raises, and goes on uncached.
    """

    entry: str = ""

    def compute_key(self, *args: Any, **kwargs: Any) -> str:
        return f"{self.entry}/{RESULT_FILE}"  # Inside the entry, so that the two go together.


def run_in_prefect(
    task: Task[Any, Any],
    label: str,
    entry: Entry,
    arguments: dict[str, Any],
    stored: Record | None,
    work: Callable[[], Record],
    retries: int,
) -> Record:
    """Return `stored`, or else the result of `work`, from a Prefect task that retries after a lost worker."""

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            return stored or work()
        except Pruned as reason:  # Only a failed state leaves the cache key empty.
            return Failed(name="Pruned", message=str(reason))

    # Prefect draws an edge for each argument that an earlier task returned.
    function.__signature__ = task.signature  # type: ignore[attr-defined]
    result: Record | prefect.State[Any] = prefect.Task(
        function,
        name=task.name,
        task_run_name=label,
        description=task.function.__doc__,
        cache_policy=EntryPolicy(entry=entry.name),
        refresh_cache=stored is None or _prefects_copy(entry) != stored,
        persist_result=True,
        result_storage=cache_folder(),
        result_serializer="json",
        retries=retries,
        retry_condition_fn=lambda task, run, state: isinstance(state.data, LostWorker),
    )(**arguments)
    if isinstance(result, prefect.State):
        raise Pruned(result.message)
    return result


def _prefects_copy(entry: Entry) -> Any:
    try:
        return ResultRecord.deserialize((entry.folder / RESULT_FILE).read_bytes()).result
    except (OSError, ValueError, KeyError):  # Killed just after the entry was stored, or damaged since.
        return None
