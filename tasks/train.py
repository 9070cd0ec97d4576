"""The `train` task: fits a model. Its key decides when a model is trained again."""

import tempfile
from pathlib import Path

from trainshed.cache.atomic import write_json
from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.data.manifest import MANIFEST, rows_used_in
from trainshed.engines.settings import TrainSettings
from trainshed.events import Note, emit, warn
from trainshed.problems.packaging import carry_code, describe_model, model_classes
from trainshed.problems.problem import Problem
from trainshed.problems.registered import RegisteredModel
from trainshed.records import SERVED, SPLITS, Dataset, Devices, Model, WarmStart
from trainshed.runtime.task import Job, cached_task
from trainshed.settings import ModelSettings
from trainshed.weights.pretrained import fetch_pretrained
from trainshed.workers.calls import Reference

FITTING = "trainshed.problems.fitting"


def training_key(
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    settings: TrainSettings,
    seed: int,
    start: WarmStart | None = None,
) -> Key:
    problem = Problem.of(dataset, model)
    code = [FITTING, problem.module("open_split"), problem.module("fit"), model.module]
    if not problem.serving_module:
        carried = filter(problem.has, ("load", "read", "read_inputs"))  # The model has a copy of each.
        code += map(problem.module, carried)
        if model.framework:  # Keys do not follow `import trainshed` to the loops.
            code.append(f"trainshed.engines.{model.framework}.helper")
    inputs = {"the training data": dataset.fit_digest}
    if model.pretrained:
        inputs["model.pretrained"] = model.pretrained.digest
    if start:  # Whether it can be used depends on the test examples.
        inputs["the version to start from"] = digest_of([start.name, start.version, start.created])
        inputs["the test examples"] = dataset.test_digest
    return Key(
        settings={
            "seed": seed,
            "model": model.to_config(),
            "train": settings.for_cache_key(),
            "devices": devices.model_dump(include={"strategy", "replicas", "stages", "kind", "precision"}),
        },
        inputs=inputs,
        code=code,
        code_folders=model.folders,
    )


@cached_task(training_key)
def train(
    job: Job,
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    settings: TrainSettings,
    seed: int,
    start: WarmStart | None = None,
) -> Model:
    """Fit the model on the workers, resuming from a checkpoint if a run with the same key left one."""
    with tempfile.TemporaryDirectory(dir=job.out) as scratch:
        champion = _fetch_start(job, start, dataset, model, Path(scratch)) if start else None
        trained = run_fit(job, dataset, devices, model, settings, seed, champion=champion)
    return trained.model_copy(update={"warm_start": start})


def _fetch_start(
    job: Job, start: WarmStart, dataset: Dataset, model: ModelSettings, scratch: Path
) -> RegisteredModel | None:
    """Return the version to start from. If it does not suit, warn, and let training start afresh."""
    registry, cause = job.run.registry(start.name), "is gone"
    if start.version in (each.number for each in registry.versions()) and registry.has_files(start.version):
        number = registry.tested_version(start.version)  # A refit has seen its test rows.
        found = registry.fetch(number, scratch)
        key = registry.report(registry.version(number), "train/result.json").get("key")
        tests = rows_used_in(dataset.folder / MANIFEST, "test")
        pretrained = model.pretrained and model.pretrained.digest
        if (found.problem, found.framework) != (dataset.problem, model.framework):
            cause = "is another kind of model"
        elif key and key.get("input model.pretrained") != pretrained:
            cause = "began with another model.pretrained"
        elif seen := sum(row.digest in found.examples for row in tests):
            cause = f"has seen {seen:,} of today's test examples"
        else:
            emit(Note(f"the version to start from is {start.name}/{number}"))
            return found
    warn(
        f"train.warm_start has no effect this time: {start.name}/{start.version}, "
        f"the version to start from, {cause}."
    )
    return None


def run_fit(
    job: Job,
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    settings: TrainSettings,
    seed: int,
    refit_of: Model | None = None,
    champion: RegisteredModel | None = None,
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
    fitted: tuple[Model, bool, bool] = job.workers.on(devices).call(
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
        start_from=champion and champion.data / Path(model_dir).relative_to(SERVED),
    )
    trained, has_seen_examples, is_warm = fitted
    # The gate leaves these out of a comparison.
    seen = {
        split: [row.digest for row in rows_used_in(dataset.folder / MANIFEST, split) if has_seen_examples]
        for split in SPLITS[:2]
    }
    if champion and is_warm:
        seen["train"] += sorted(champion.examples.difference(*seen.values()))
    elif champion:
        warn("train.warm_start has no effect: this model's `fit` does not read run.start_from.")
    write_json(job.out / SERVED / "examples.json", seen)
    return trained
