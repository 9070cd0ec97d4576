"""Finds the prepared data of a registered version in the cache, for `audit` and `export`."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from trainshed.cache.atomic import read_json
from trainshed.cache.entries import MANIFEST, Entry
from trainshed.cache.home import cache_folder
from trainshed.records import Dataset
from trainshed.tracking.versions import DIGEST_TAG, MAX_DATASET_DIGEST_LENGTH, Version

if TYPE_CHECKING:
    from trainshed.tracking.registry import Registry

TRAINING_DATA = "input the training data"  # A part of the cache keys of `embed` and `train`.


def find_data(
    registry: "Registry", version: Version, lease: Callable[[str], None]
) -> tuple[Dataset, Dataset | None] | None:
    """Return the version's prepared data, and its features if it was trained on those.

    They are found by content, since a run after an upgrade stores the same data under another key.
    """
    fitted_to = _training_digest(registry, version)
    features, key = next(_cached("embed", lambda each: each.fit_digest == fitted_to, lease), (None, {}))
    fit_digest = key.get(TRAINING_DATA, fitted_to)
    # New test labels make no new version, so the last test set that it was scored on comes first.
    tests = [health.data for health in reversed(version.score_history)]
    own_entry = registry.report(version, "prepare/result.json").get("result", {}).get("entry")

    def matches(dataset: Dataset) -> bool:
        is_registered_data = dataset.digest[:MAX_DATASET_DIGEST_LENGTH] == version.data_digest
        belongs_to_version = (
            is_registered_data or dataset.test_identity in tests
        ) and dataset.fit_digest == fit_digest
        return bool(dataset.manifest_digest) and (belongs_to_version if fit_digest else is_registered_data)

    def preference(dataset: Dataset) -> tuple[int, bool]:
        return [*tests, dataset.test_identity].index(dataset.test_identity), dataset.entry != own_entry

    if found := [dataset for dataset, _ in _cached("prepare", matches, lease)]:
        return min(found, key=preference), features
    return None


def _training_digest(registry: "Registry", version: Version) -> str | None:
    """Return the digest of the rows that the version was fitted to, or None if its run is gone."""
    for run_id in _run_and_children(registry, version.run_id):
        trained = registry.report(replace(version, run_id=run_id), "train/result.json")
        if trained and trained["result"]["digest"] == version.tags.get(DIGEST_TAG):
            return str(trained["key"][TRAINING_DATA])
    return None


def _run_and_children(registry: "Registry", run_id: str | None) -> Iterator[str]:
    from trainshed.tracking.client import all_pages

    if run := find_run(registry, run_id):
        yield run.info.run_id
        search = functools.partial(registry.client.search_runs, [run.info.experiment_id])
        for child in all_pages(search, f"tags.mlflow.parentRunId = '{run_id}'"):
            yield child.info.run_id


def find_run(registry: "Registry", run_id: str | None) -> Any:
    from mlflow.exceptions import MlflowException

    try:
        return registry.client.get_run(run_id) if run_id else None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def _cached(
    task: str, is_wanted: Callable[[Dataset], bool], lease: Callable[[str], None]
) -> Iterator[tuple[Dataset, dict[str, str]]]:
    """Yield the task's wanted results that are intact, each with its key, and lease them against gc."""
    for file in sorted((cache_folder() / task).glob(f"*/{MANIFEST}")):
        stored = read_json(file)
        try:
            dataset, entry = Dataset(**stored["content"]["record"]), Entry(task, stored["key"])
        except (KeyError, TypeError, ValueError):  # Damaged, or in another release's format.
            continue
        if is_wanted(dataset):
            lease(entry.name)
            if entry.read():
                yield dataset, entry.parts
