import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.problems import Step
from trainshed.records import ALREADY_REGISTERED, Model, Registration, Scores
from trainshed.store.digests import digest_of
from trainshed.store.keys import Key
from trainshed.store.locks import waiting_for
from trainshed.tasks.definition import Job, cached_task
from trainshed.tracking.location import tracking_uri
from trainshed.tracking.settings import RegisterSettings

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun


def served_digest(model: Model, scores: Scores) -> str:
    """The same weights answer otherwise under other settings."""
    return digest_of([model.digest, scores.serving]) if scores.serving else model.digest


def _key(model: Model, scores: Scores, settings: RegisterSettings, **_: object) -> Key:
    # No code: the registry, not the cache, knows whether there is anything to do.
    return Key(
        settings={"register": settings.model_dump()},
        inputs={"the model": served_digest(model, scores), "the MLflow store": digest_of(tracking_uri())},
    )


def _is_outdated(
    run: "TrackedRun | None",
    stored: Registration,
    model: Model,
    scores: Scores,
    settings: RegisterSettings,
    **_: object,
) -> str | None:
    if run is None:
        return None
    live = run.registry(settings.name).find(served_digest(model, scores))
    return (
        None
        if live and (live.number, live.model_id) == (stored.version, stored.model_id)
        else "the registry has lost this model"
    )


def _log(
    run: "TrackedRun",
    stored: Registration,
    model: Model,
    scores: Scores,
    settings: RegisterSettings,
    **_: object,
) -> None:
    run.log_model(stored.name, stored.version, stored.model_id)


@cached_task(_key, is_outdated=_is_outdated, log=_log)
def register(
    job: Job,
    model: Model,
    scores: Scores,
    dataset: object,
    source: object,
    devices: object,
    data: object,
    settings: RegisterSettings,
) -> Registration:
    """Add the model to MLflow's registry, once, and make it champion if it is the first good one."""
    registry = job.run.registry(settings.name)
    with waiting_for(
        f"register/{digest_of(settings.name)}", "waiting for another run that registers this name"
    ):
        version = registry.find(served_digest(model, scores))
        if version is None:
            with tempfile.TemporaryDirectory(dir=job.out) as scratch:
                packaging = Step(model.problem, "package").load()(model)
                version = registry.add(packaging, served_digest(model, scores), scores, Path(scratch))
        alias, verdict = None, ALREADY_REGISTERED
        if not version.judged:
            alias, verdict = _judge(version.number, scores, registry.champion())
            registry.judge(version.number, alias, verdict)
    return Registration(
        name=settings.name,
        version=version.number,
        model_id=version.model_id,
        promoted=alias == "champion",
        verdict=verdict,
    )


def _judge(version: int, scores: Scores, champion: int | None) -> tuple[str | None, str]:
    if not scores.beats_baseline:
        return None, "not promoted: it does not beat the baseline"
    if champion in (None, version):
        return "champion", "champion: the first version that beats the baseline"
    return "challenger", f"challenger: version {champion} stays champion"
