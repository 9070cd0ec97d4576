"""The `evaluate` task: scores a trained model on the test split."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.data.settings import DataSettings
from trainshed.problems.packaging import EVALUATION, RUNTIMES, package, scoring_code
from trainshed.problems.problem import Problem
from trainshed.records import Dataset, Devices, Model, Scores, Source
from trainshed.runtime.resolution import EvaluatorVersion
from trainshed.runtime.task import Job, cached_task
from trainshed.settings import Settings

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun

SMOKE_TEST = "trainshed.tracking.smoke_test"


def _key(
    problem: Problem,
    model: Model,
    dataset: Dataset,
    source: Source,
    devices: Devices,
    data: DataSettings,
    settings: Settings | None,
    evaluators: dict[str, EvaluatorVersion],
) -> Key:
    own = settings.model_dump() if settings else {}
    return Key(
        settings={
            "devices": {"kind": devices.kind},
            "evaluate": own | {key: str(other) for key, other in evaluators.items()},
        },
        inputs={
            "the model": model.digest,
            "the predictor": package(problem, model).predictor_digest,
            "the training curves": digest_of([model.curves, model.kept_epoch]),
            "the prepared data": digest_of([dataset.digest, dataset.class_titles]),
            **{f"the {key}": other.created for key, other in evaluators.items()},
        },
        code=scoring_code(problem),
        code_folders=problem.folders,
    )


def _log(run: "TrackedRun", scores: Scores, evaluators: dict[str, EvaluatorVersion], **_: object) -> None:
    if evaluators:
        run.set_tags({f"evaluate.{key}": str(other) for key, other in evaluators.items()})


@cached_task(_key, log=_log)
def evaluate(
    job: Job,
    problem: Problem,
    model: Model,
    dataset: Dataset,
    source: Source,
    devices: Devices,
    data: DataSettings,
    settings: Settings | None,
    evaluators: dict[str, EvaluatorVersion],
) -> Scores:
    """Score the model on the test split, beside the trivial baseline, and show what it does there."""
    devices = devices.for_one_worker()
    # The gate is likely to want a new process next, and scoring leaves a core free for its imports.
    job.workers.for_smoke_test.any().preload(
        [SMOKE_TEST, *RUNTIMES[model.framework if problem.serving_module else None]]
    )
    with tempfile.TemporaryDirectory(dir=job.out) as scratch:
        others = {
            key: job.run.registry(other.name).fetch(other.version, Path(tempfile.mkdtemp(dir=scratch)))
            for key, other in evaluators.items()
        }
        scores: Scores = job.workers.on(devices).call(
            f"{EVALUATION}:evaluate",
            problem=problem,
            model=model,
            dataset=dataset,
            source=source,
            data=data,
            devices=devices,
            settings=settings,
            evaluators=others,
            out=job.out,
        )
    return scores
