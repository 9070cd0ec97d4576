"""`trainshed audit`: lists the examples whose labels are most likely wrong."""

import functools
import json
import shlex
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainshed.cache.atomic import read_json
from trainshed.cache.entries import MANIFEST, Entry
from trainshed.cache.home import cache_folder, home
from trainshed.cache.locks import leasing
from trainshed.cli.predict import select_gpu
from trainshed.cli.printing import print_rows
from trainshed.deployments.servers import configure_environment
from trainshed.engines.settings import ONEDNN
from trainshed.errors import InputError, RunError
from trainshed.formatting import printable
from trainshed.gate.names import file_stem
from trainshed.problems.classification.audit import Audit
from trainshed.problems.packaging import EVALUATION
from trainshed.records import Dataset
from trainshed.runtime.display import sanitize, showing_progress
from trainshed.tracking.versions import DIGEST_TAG, MAX_DATASET_DIGEST_LENGTH, Version
from trainshed.workers.group import temporary_workers
from trainshed.workers.hardware import has_nvidia_driver

if TYPE_CHECKING:
    from trainshed.tracking.registry import Registry

TRAINING_DATA = "input the training data"  # A part of the cache keys of `embed` and `train`.


def audit_command(options: Namespace) -> None:
    configure_environment()
    from trainshed.tracking.history import History  # Imports MLflow, which reads the environment.
    from trainshed.tracking.registry import find_registered

    registry, number = find_registered(options.model)
    number = registry.tested_version(number)  # A refit has learnt every label, the wrong ones too.
    name, sheet = f"{registry.name}/{number}", home() / "audits" / f"{file_stem(registry.name, number)}.png"
    with tempfile.TemporaryDirectory(prefix="trainshed-") as scratch, leasing() as lease, showing_progress():
        model = registry.fetch(number, Path(scratch))
        if not model.problem or model.metadata.get("task", model.hooks.setting("TASK")) != "classification":
            kind = f"is a model of {model.problem}" if model.problem else "was not made by trainshed"
            raise InputError(
                f"{name} {kind}. `trainshed audit` checks only a classifier's labels, one for each example."
            )
        dataset, features = _find_data(registry, registry.version(number), lease)
        sheet.parent.mkdir(mode=0o700, exist_ok=True)
        sheet.unlink(missing_ok=True)
        with temporary_workers("audit", ONEDNN | model.hooks.setting("TUNING")) as workers:
            if has_nvidia_driver():
                select_gpu(workers, model)
            audit: Audit = workers.any().call(
                f"{EVALUATION}:audit",
                problem=model.hooks,
                folder=model.folder,
                dataset=dataset,
                features=features,
                sheet=sheet,
            )
    history = History(registry)
    last = history.versions.get(history.last_version() or number)
    if last and last.data_digest != history.versions[number].data_digest:
        note = f"The last run had other data. To check that, audit {registry.name}/{last.number}."
        audit = replace(audit, notes=[*audit.notes, note])
    _print_audit(audit, name, sheet, options.json)


def _print_audit(audit: Audit, name: str, sheet: Path, as_json: bool) -> None:
    if as_json:
        for finding in audit.findings:
            print(json.dumps(asdict(finding)))
    elif audit.findings:
        rows = [
            (f"{row.score:.3f}", row.split, row.label, row.suggested, row.input) for row in audit.findings
        ]
        print_rows([("score", "split", "label", "suggested", "input"), *rows])
        print()
    count = f"{len(audit.findings):,}" if audit.findings else "None"
    lines = [f"{count} of the {audit.examples:,} labels checked for {name} look wrong.", *audit.notes]
    if sheet.exists():
        lines.append(f"Contact sheet: {sanitize(str(sheet))}")
    print(*map(printable, lines), sep="\n", file=sys.stderr if as_json else sys.stdout)


def _find_data(
    registry: "Registry", version: Version, lease: Callable[[str], None]
) -> tuple[Dataset, Dataset | None]:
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
    raise RunError(
        f"The cache no longer holds the data of {registry.name}/{version.number}. To restore it, repeat "
        f"`{_training_command(registry, version)}` with the other overrides that it had (see config.yaml in "
        f"MLflow's run {version.run_id}). If that registers a new version, audit the new one."
    )


def _training_digest(registry: "Registry", version: Version) -> str | None:
    """Return the digest of the rows that the version was fitted to, or None if its run is gone."""
    for run_id in _run_and_children(registry, version.run_id):
        trained = registry.report(replace(version, run_id=run_id), "train/result.json")
        if trained and trained["result"]["digest"] == version.tags.get(DIGEST_TAG):
            return str(trained["key"][TRAINING_DATA])
    return None


def _run_and_children(registry: "Registry", run_id: str | None) -> Iterator[str]:
    from trainshed.tracking.client import all_pages

    if run := _find_run(registry, run_id):
        yield run.info.run_id
        search = functools.partial(registry.client.search_runs, [run.info.experiment_id])
        for child in all_pages(search, f"tags.mlflow.parentRunId = '{run_id}'"):
            yield child.info.run_id


def _find_run(registry: "Registry", run_id: str | None) -> Any:
    from mlflow.exceptions import MlflowException

    try:
        return registry.client.get_run(run_id) if run_id else None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def _training_command(registry: "Registry", version: Version) -> str:
    run = _find_run(registry, version.run_id)
    recipe = run.data.tags.get("mlflow.source.name", "RECIPE") if run else "RECIPE"
    overrides = [f"data.source={version.source or 'SOURCE'}", f"register.name={registry.name}"]
    return shlex.join(["trainshed", "run", recipe, *overrides])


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
