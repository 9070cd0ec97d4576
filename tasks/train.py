"""The `train` task: fits a model. Its key decides when a model is trained again."""

from trainshed.cache.atomic import write_json
from trainshed.cache.keys import Key
from trainshed.data.manifest import MANIFEST, rows_used_in
from trainshed.engines.settings import TrainSettings
from trainshed.problems.packaging import carry_code, describe_model, model_classes
from trainshed.problems.problem import Problem
from trainshed.records import SERVED, SPLITS, Dataset, Devices, Model
from trainshed.runtime.task import Job, cached_task
from trainshed.settings import ModelSettings
from trainshed.weights.pretrained import fetch_pretrained
from trainshed.workers.calls import Reference

FITTING = "trainshed.problems.fitting"


def training_key(
    dataset: Dataset, devices: Devices, model: ModelSettings, settings: TrainSettings, seed: int
) -> Key:
    problem = Problem.of(dataset, model)
    code = [FITTING, problem.module("open_split"), problem.module("fit"), model.module]
    if not problem.serving_module:
        carried = filter(problem.has, ("load", "read", "read_inputs"))  # The model has a copy of each.
        code += map(problem.module, carried)
        if model.framework:  # Keys do not follow `import trainshed` to the loops.
            code.append(f"trainshed.engines.{model.framework}.helper")
    return Key(
        settings={
            "seed": seed,
            "model": model.to_config(),
            "train": settings.for_cache_key(),
            "devices": devices.model_dump(include={"strategy", "replicas", "stages", "kind", "precision"}),
        },
        inputs={"the training data": dataset.fit_digest}
        | ({"model.pretrained": model.pretrained.digest} if model.pretrained else {}),
        code=code,
        code_folders=model.folders,
    )


@cached_task(training_key)
def train(
    job: Job, dataset: Dataset, devices: Devices, model: ModelSettings, settings: TrainSettings, seed: int
) -> Model:
    """Fit the model on the workers, resuming from a checkpoint if a run with the same key left one."""
    return run_fit(job, dataset, devices, model, settings, seed)


def run_fit(
    job: Job,
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    settings: TrainSettings,
    seed: int,
    refit_of: Model | None = None,
) -> Model:
    problem = Problem.of(dataset, model)
    if model.pretrained:
        fetch_pretrained(model.pretrained)
    if not problem.serving_module:
        carry_code(problem, job.out / SERVED)
    model_dir, classes = SERVED, model_classes(dataset)
    if dataset.task or not problem.serving_module:
        describe_model(problem, dataset, classes, job.out / SERVED)
        model_dir = f"{SERVED}/model"
    fitted: tuple[Model, bool] = job.workers.on(devices).call(
        f"{FITTING}:fit_model",
        hook=Reference(f"{problem.module('fit')}:fit"),
        dataset=dataset,
        devices=devices,
        model=model,
        train=settings,
        seed=seed,
        out=job.out,
        model_dir=model_dir,
        checkpoints=job.checkpoints,
        classes=classes,
        refit_of=refit_of and refit_of.folder / model_dir,
    )
    trained, has_seen_examples = fitted
    # The gate leaves these out of a comparison.
    seen = {
        split: [row.digest for row in rows_used_in(dataset.folder / MANIFEST, split) if has_seen_examples]
        for split in SPLITS[:2]
    }
    write_json(job.out / SERVED / "examples.json", seen)
    return trained
