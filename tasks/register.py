"""The `register` task: adds a model to the registry, and runs the promotion gate."""

import json
import shlex
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.cache.dependencies import content_digest, read_dependencies
from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.credentials import redact
from trainshed.data.settings import DataSettings
from trainshed.events import Metrics, warn
from trainshed.gate.records import Registration, Verdict, as_markdown
from trainshed.gate.settings import RegisterSettings
from trainshed.problems.packaging import package
from trainshed.problems.problem import Problem
from trainshed.records import Dataset, Devices, Model, Scores, Source
from trainshed.runtime.lookup import DEPENDENCIES
from trainshed.runtime.promotion import Gate, needs_verdict
from trainshed.runtime.task import Job, cached_task
from trainshed.tracking.location import tracking_uri
from trainshed.tracking.manifests import store_manifest
from trainshed.tracking.versions import (
    DATA_TAG,
    DIGEST_TAG,
    FITTED_TAG,
    MAX_DATASET_DIGEST_LENGTH,
    METRIC_TAG,
    SOURCE_DIGEST_TAG,
    SOURCE_TAG,
    TRAINING_TAG,
    WARM_START_TAG,
)

if TYPE_CHECKING:
    from trainshed.tracking.registry import Registry
    from trainshed.tracking.run import TrackedRun

MAX_SOURCE_LENGTH = 2000  # So that it fits into a tag with the rest of a version's identity.


def _key(
    problem: Problem,
    model: Model,
    scores: Scores,
    dataset: Dataset,
    source: Source,
    devices: Devices,
    data: DataSettings,
    settings: RegisterSettings,
) -> Key:
    # None of the gate's code or settings: the registry, not the cache, knows whether there is work.
    return Key(
        settings={"register": {"name": settings.name}},
        inputs={
            "the model": _served_digest(model, scores),
            "the predictor": package(problem, model).predictor_digest,
            "the MLflow store": digest_of(tracking_uri()),
        },
    )


def _is_outdated(
    run: "TrackedRun | None",
    stored: Registration,
    model: Model,
    scores: Scores,
    dataset: Dataset,
    settings: RegisterSettings,
    **_: object,
) -> str | None:
    if run is None:
        return None
    registry, settings = run.registry(settings.name), settings.for_scores(scores)
    same_weights = {
        (each.number, each.model_id): each for each in registry.find(_served_digest(model, scores))
    }
    if not (live := same_weights.get((stored.version, stored.model_id))):
        return "the registry has lost this model"
    if not registry.has_files(live.number):
        return "the registry has lost this model's files"
    if needs_verdict(registry, live, dataset, settings):
        if not live.verdict:
            return "its version has no verdict"
        return "its verdict is for another champion, other data or other thresholds"
    champion = registry.champion()
    if champion and not registry.version(champion).is_scored_on(dataset, str(settings.metric)):
        return "the champion was last scored on other test examples"
    return None


def _log(run: "TrackedRun", stored: Registration, dataset: Dataset, **_: object) -> None:
    from prefect.artifacts import create_markdown_artifact

    run.log_model(stored.name, stored.version, stored.model_id)
    create_markdown_artifact(
        as_markdown(stored.name, stored.version, stored.verdict, stored.comparison, stored.held),
        key="gate",
        description="The last verdict on this version",
    )
    # From the registry and not the cache, since it holds only for as long as that champion does.
    registry = run.registry(stored.name)
    if (champion := registry.champion()) and (health := registry.version(champion).last_health):
        if health.score is not None:
            run.log_metrics([Metrics({f"champion_{health.metric}": health.score})])
        if health.degraded:
            audit = shlex.join(["trainshed", "audit", f"{stored.name}/{stored.version}"])
            advice = f" `{audit}` looks for wrong labels in today's data." if dataset.classes else ""
            warn(f"Version {champion} has degraded: {health.describe()}.{advice}")
        if health.unknown_examples:
            warn(f"The champion, version {champion}, {health.describe_unknown()}.")


@cached_task(_key, is_outdated=_is_outdated, log=_log)
def register(
    job: Job,
    problem: Problem,
    model: Model,
    scores: Scores,
    dataset: Dataset,
    source: Source,
    devices: Devices,
    data: DataSettings,
    settings: RegisterSettings,
) -> Registration:
    """Add the model to MLflow's registry, once, and make it champion if it earns that."""
    # A dry run does not wait for MLflow's import.
    from trainshed.tracking.packaging import add_version, has_predictor, restore_files

    registry, digest = job.run.registry(settings.name), _served_digest(model, scores)
    settings = settings.for_scores(scores)
    with registry.local_lock(), tempfile.TemporaryDirectory(dir=job.out) as scratch:
        packaging, same_weights = package(problem, model, scores.serving), registry.find(digest)
        for each in same_weights:
            if not registry.has_files(each.number):
                restore_files(registry, each, packaging, Path(tempfile.mkdtemp(dir=scratch)))
                store_manifest(registry, each.number, dataset, job.run.id)
        version = next((each for each in same_weights if has_predictor(registry, each, packaging)), None)
        if version is None:
            source_name = _describe_source(data)
            _warn_of_new_source(registry, source_name)
            tags = {
                DIGEST_TAG: digest,
                TRAINING_TAG: _training_digest(model, scores),
                METRIC_TAG: str(settings.metric),
                DATA_TAG: dataset.digest[:MAX_DATASET_DIGEST_LENGTH],
                FITTED_TAG: dataset.fit_digest,
                SOURCE_TAG: source_name,
                SOURCE_DIGEST_TAG: source.digest,
            }
            if model.warm_start:
                tags[WARM_START_TAG] = json.dumps(asdict(model.warm_start))
            version = add_version(job.run, settings.name, packaging, scores.metrics, tags, Path(scratch))
        gate = Gate(job, registry, problem, scores, dataset, source, devices, data, settings, Path(scratch))
        verdict = gate.decide(version.number)
    return registration_of(registry, version.number, verdict)


def registration_of(registry: "Registry", number: int, verdict: Verdict | None) -> Registration:
    """`verdict` is the one that this run gave the version, if any."""
    version = registry.version(number)
    return Registration(
        name=registry.name,
        refit_of=version.refit_of,
        version=version.number,
        model_id=version.model_id,
        is_new=verdict is not None,
        promoted=verdict is not None and verdict.alias == "champion",
        verdict=str(version.verdict),
        comparison=version.comparison,
        held=version.held,
    )


def _served_digest(model: Model, scores: Scores) -> str:
    """Digest the weights and the serving settings, since both affect the predictions."""
    return digest_of([model.digest, scores.serving]) if scores.serving else model.digest


def _training_digest(model: Model, scores: Scores) -> str:
    """Digest the training's inputs, which are equal for two trainings that differ by chance alone."""
    read = read_dependencies(model.folder / DEPENDENCIES)
    return digest_of([model.entry, scores.serving, content_digest(read)])


def _describe_source(data: DataSettings) -> str:
    source = data.source
    text = redact(source) if isinstance(source, str) else json.dumps(list(map(redact, source)))
    return text[:MAX_SOURCE_LENGTH]


def _warn_of_new_source(registry: "Registry", source: str) -> None:
    versions = registry.versions()
    if versions and (last := versions[-1].source) and redact(last) != source:
        warn(
            f"{registry.name} was trained from {last}, and is now trained from {source}. "
            "If that is another task, give it a register.name of its own."
        )
