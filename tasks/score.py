"""The `score` task: scores a search's trial on the validation split."""

from trainshed.cache.keys import Key
from trainshed.problems.packaging import EVALUATION, package, scoring_code
from trainshed.problems.problem import Problem
from trainshed.records import Dataset, Devices, Model, Scores
from trainshed.runtime.task import Job, cached_task
from trainshed.settings import Settings


def _key(
    problem: Problem, model: Model, dataset: Dataset, devices: Devices, settings: Settings | None
) -> Key:
    return Key(
        settings={"devices": {"kind": devices.kind}, "evaluate": settings.model_dump() if settings else {}},
        inputs={
            "the model": model.digest,
            "the predictor": package(problem, model).predictor_digest,
            "the training data": dataset.fit_digest,
        },
        code=scoring_code(problem),
        code_folders=problem.folders,
    )


@cached_task(_key)
def score(
    job: Job, problem: Problem, model: Model, dataset: Dataset, devices: Devices, settings: Settings | None
) -> Scores:
    """Score the model on the validation split, by which a search ranks it."""
    devices = devices.for_one_worker()
    scores: Scores = job.workers.on(devices).call(
        f"{EVALUATION}:score_validation",
        problem=problem,
        model=model,
        dataset=dataset,
        devices=devices,
        settings=settings,
    )
    return scores
