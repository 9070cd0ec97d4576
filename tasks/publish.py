"""The `publish` task: pushes a registered model to the Hugging Face Hub."""

from typing import TYPE_CHECKING

from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.events import Note, emit
from trainshed.gate.records import Registration
from trainshed.problems.problem import Problem
from trainshed.records import Dataset, Model, Scores
from trainshed.runtime.task import Job, cached_task
from trainshed.tracking.hub import HubSettings, Publication, endpoint, is_there, push

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun


def _key(
    problem: Problem,
    model: Model,
    scores: Scores,
    dataset: Dataset,
    registration: Registration,
    hub: HubSettings,
) -> Key:
    return Key(
        settings={"hub": hub.model_dump()},
        inputs={
            "the model": digest_of([model.digest, scores.serving]),
            "its scores": digest_of([scores.metrics, dataset.digest]),
            "the Hub": digest_of(endpoint()),
        },
        code=[problem.module("publish")],
        code_folders=problem.folders,
    )


def _branch(run: "TrackedRun", registration: Registration) -> str:
    """Return main only for the champion, so that the repository's name never loads a worse model."""
    is_champion = run.registry(registration.name).champion() == registration.version
    return "main" if is_champion else f"version-{registration.version}"


def _is_outdated(
    run: "TrackedRun | None", stored: Publication, registration: Registration, hub: HubSettings, **_: object
) -> str | None:
    if run is None:
        return None
    if stored.branch != _branch(run, registration):
        return "the champion has changed"
    return None if is_there(hub, stored) else "the Hub has lost this model"


def _log(run: "TrackedRun", stored: Publication, **_: object) -> None:
    run.set_tags({"hub": f"{stored.repo}@{stored.commit}"})
    run.describe(f"[`{stored.repo}`]({stored.url})", heading="On the Hub")


@cached_task(_key, is_outdated=_is_outdated, log=_log)
def publish(
    job: Job,
    problem: Problem,
    model: Model,
    scores: Scores,
    dataset: Dataset,
    registration: Registration,
    hub: HubSettings,
) -> Publication:
    """Push the model, its tokenizer and a card with its scores to the Hugging Face Hub."""
    files = problem.load("publish")(model, scores, dataset, str(hub.repo).partition("/")[2])
    branch = _branch(job.run, registration)
    emit(Note(f"pushing to {hub.repo}, branch {branch}"))
    return push(hub, branch, files, f"Add {registration.name} version {registration.version}")
