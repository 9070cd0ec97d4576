"""The `embed` task: computes a frozen backbone's features, once for each example."""

import shutil

from trainshed.cache.keys import Key
from trainshed.data.manifest import MANIFEST
from trainshed.problems.problem import Problem
from trainshed.records import Dataset, Devices
from trainshed.runtime.task import Job, cached_task, earlier_results
from trainshed.settings import ModelSettings
from trainshed.weights.pretrained import fetch_pretrained


def _module(dataset: Dataset, model: ModelSettings) -> str:
    return Problem.of(dataset, model).module("embed")


def _key(dataset: Dataset, devices: Devices, model: ModelSettings) -> Key:
    assert model.pretrained
    return Key(
        settings={"model": model.to_config(), "devices": {"kind": devices.kind}},
        inputs={"the training data": dataset.fit_digest, "model.pretrained": model.pretrained.digest},
        code=[_module(dataset, model), model.module],
        code_folders=model.folders,
    )


@cached_task(_key)
def embed(job: Job, dataset: Dataset, devices: Devices, model: ModelSettings) -> Dataset:
    """Pass the new examples through the frozen backbone, and keep their features."""
    assert model.pretrained
    fetch_pretrained(model.pretrained)
    devices = devices.for_one_worker()
    features: Dataset = job.workers.on(devices).call(
        f"{_module(dataset, model)}:embed",
        dataset=dataset,
        devices=devices,
        model=model,
        out=job.out,
        checkpoints=job.checkpoints,
        earlier=earlier_results(job),
    )
    shutil.copyfile(dataset.folder / MANIFEST, job.out / MANIFEST)  # `train` lists the examples from it.
    return features


def training_data(dataset: Dataset, devices: Devices, model: ModelSettings) -> Dataset:
    """Return what the model trains on: the examples, or a frozen backbone's features of them."""
    return embed(dataset, devices, model) if model.is_frozen else dataset
