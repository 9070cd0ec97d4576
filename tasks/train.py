"""The `train` task: fits a model. Its key decides when a model is trained again."""

from trainshed.cache.keys import Key
from trainshed.engines.settings import TrainSettings
from trainshed.problems.interface import Step
from trainshed.records import Dataset, Devices, Model
from trainshed.runtime.task import Job, cached_task
from trainshed.settings import ModelSettings
from trainshed.weights.pretrained import fetch_pretrained


def _key(dataset: Dataset, devices: Devices, model: ModelSettings, settings: TrainSettings, seed: int) -> Key:
    return Key(
        settings={
            "seed": seed,
            "model": model.to_config(),
            "train": settings.for_cache_key(),
            "devices": devices.model_dump(include={"strategy", "replicas", "stages", "kind", "precision"}),
        },
        inputs={"the training data": dataset.fit_digest}
        | ({"model.pretrained": model.pretrained.digest} if model.pretrained else {}),
        code=[Step(dataset.problem, "fit").module, model.module],
        code_folders=model.folders,
    )


@cached_task(_key)
def train(
    job: Job, dataset: Dataset, devices: Devices, model: ModelSettings, settings: TrainSettings, seed: int
) -> Model:
    """Fit the model on the workers, resuming from a checkpoint if a run with the same key left one."""
    if model.pretrained:
        fetch_pretrained(model.pretrained)
    trained: Model = job.workers.on(devices).call(
        Step(dataset.problem, "fit").function,
        dataset=dataset,
        devices=devices,
        model=model,
        train=settings,
        seed=seed,
        out=job.out,
        checkpoints=job.checkpoints,
    )
    return trained
