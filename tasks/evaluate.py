from trainshed.problems import Step
from trainshed.records import Dataset, Devices, Model, Scores
from trainshed.settings import Settings
from trainshed.store.digests import digest_of
from trainshed.store.keys import Key
from trainshed.tasks.definition import Job, cached_task


def _key(model: Model, dataset: Dataset, devices: Devices, settings: Settings | None = None) -> Key:
    return Key(
        settings={"devices": {"kind": devices.kind}, "evaluate": settings.model_dump() if settings else {}},
        inputs={
            "the model": model.digest,
            "the training curves": digest_of([model.curves, model.kept_epoch]),
            "the prepared data": digest_of([dataset.digest, dataset.class_titles]),
        },
        code=[Step(model.problem, "evaluate").module],
    )


@cached_task(_key)
def evaluate(
    job: Job, model: Model, dataset: Dataset, devices: Devices, settings: Settings | None = None
) -> Scores:
    """Score the model on the test split, beside the trivial baseline, and show its mistakes."""
    devices = devices.for_one_worker()
    scores: Scores = job.workers.on(devices).call(
        Step(model.problem, "evaluate").function,
        model=model,
        dataset=dataset,
        devices=devices,
        out=job.out,
        **({"settings": settings} if settings else {}),
    )
    return scores
