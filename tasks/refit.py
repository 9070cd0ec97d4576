"""The tasks of a refit, which trains a model that has passed the gate again on all the rows.

`join` makes one training split of the three. `refit` is `train` on that, and `promote_refit` registers the
result as the champion. No row is left to test it on, so its figures are those of the model that it refits.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.engines.settings import TrainSettings
from trainshed.events import Note, emit, without_metrics
from trainshed.gate.records import Registration
from trainshed.problems.packaging import package
from trainshed.problems.problem import Problem
from trainshed.records import Dataset, Devices, Model, Scores
from trainshed.runtime.promotion import needs_refit_verdict, promote_in_place_of
from trainshed.runtime.task import Job, Unknown, cached_task, current_session
from trainshed.settings import ModelSettings
from trainshed.tasks.register import registration_of
from trainshed.tasks.train import run_fit, training_key
from trainshed.tracking.location import tracking_uri
from trainshed.tracking.manifests import store_manifest
from trainshed.tracking.versions import DIGEST_TAG, MAX_DATASET_DIGEST_LENGTH, REFIT_TAG, TRAINING_TAG

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun

FRAMES = "trainshed.data.frames"


def wants_refit(registration: Registration, dataset: Dataset) -> bool:
    """Return whether this run's version has passed on this data, and it or its refit is the champion.

    New test rows alone make no new version, so the gate has not checked them, and no refit may learn them.
    """
    if isinstance(registration, Unknown):
        return True
    if (run := current_session().run) is None:
        return registration.verdict.startswith("champion")
    registry = run.registry(registration.name)
    if registry.tested_champion() != registration.version:
        return False
    basis = registry.version(registration.version).basis
    if basis and basis.data == dataset.digest[:MAX_DATASET_DIGEST_LENGTH]:
        return True
    with current_session().reporting_as(refit.name):
        emit(Note("only test rows have changed, so the next refit waits for new training rows"))
    return False


def _join_key(dataset: Dataset) -> Key:
    return Key(inputs={"the prepared data": dataset.entry}, code=[FRAMES])


@cached_task(_join_key)
def join(job: Job, dataset: Dataset) -> Dataset:
    """Make one training split of the training, validation and test rows."""
    from trainshed.data.frames import join_splits  # A dry run does not wait for pandas.

    return join_splits(dataset, job.out)


def _refit_key(
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    settings: TrainSettings,
    seed: int,
    tested: Model,
) -> Key:
    key = training_key(dataset, devices, model, settings, seed)
    return replace(key, inputs={**key.inputs, "the model that passed": tested.digest})


@cached_task(_refit_key)
def refit(
    job: Job,
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    settings: TrainSettings,
    seed: int,
    tested: Model,
) -> Model:
    """Fit the model again, on all the rows."""
    with without_metrics():  # They would mix with the curves of the model that was tested.
        return run_fit(job, dataset, devices, model, settings, seed, tested)


def _key(problem: Problem, model: Model, scores: Scores, dataset: Dataset, tested: Registration) -> Key:
    return Key(
        settings={"register": {"name": tested.name}},
        inputs={
            "the model": model.digest,
            "the version that passed": digest_of([tested.version, tested.model_id]),
            "the MLflow store": digest_of(tracking_uri()),
        },
    )


def _is_outdated(
    run: "TrackedRun | None", stored: Registration, tested: Registration, **_: object
) -> str | None:
    if run is None:
        return None
    registry = run.registry(stored.name)
    versions = {each.number: each for each in registry.versions()}
    if not (live := versions.get(stored.version)) or live.model_id != stored.model_id:
        return "the registry has lost this model"
    if needs_refit_verdict(versions[tested.version], live):
        return "the version that it refits has been promoted again"
    return None if registry.has_files(stored.version) else "the registry has lost this model's files"


def _log(run: "TrackedRun", stored: Registration, **_: object) -> None:
    run.log_model(stored.name, stored.version, stored.model_id)


@cached_task(_key, is_outdated=_is_outdated, log=_log)
def promote_refit(
    job: Job, problem: Problem, model: Model, scores: Scores, dataset: Dataset, tested: Registration
) -> Registration:
    """Register the refit, and make it champion in place of the version that it refits."""
    from trainshed.tracking.packaging import add_version, restore_files  # A dry run loads no MLflow.

    registry, packaging = job.run.registry(tested.name), package(problem, model, scores.serving)
    with registry.local_lock(), tempfile.TemporaryDirectory(dir=job.out) as scratch:
        original = registry.version(tested.version)
        version = next((each for each in registry.versions() if each.refit_of == original.number), None)
        if version is None:
            own = {DIGEST_TAG: model.digest, TRAINING_TAG: model.entry, REFIT_TAG: str(original.number)}
            version = add_version(job.run, tested.name, packaging, {}, original.origin | own, Path(scratch))
        elif not registry.has_files(version.number):
            restore_files(registry, version, packaging, Path(scratch))
            store_manifest(registry, version.number, dataset, job.run.id)
        verdict = promote_in_place_of(job, registry, original, version, dataset, Path(scratch))
    return registration_of(registry, version.number, verdict)
