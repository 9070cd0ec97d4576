"""Trains an image classifier and exports it with its preprocessing."""

from pathlib import Path

from trainshed.engines.keras.graph import export_graph
from trainshed.engines.keras.loop import train_model
from trainshed.engines.settings import ModelSettings
from trainshed.images.arrays import reader_settings
from trainshed.images.objective import Classifier
from trainshed.images.settings import Train
from trainshed.records import SERVED, Dataset, Devices, Model
from trainshed.store.atomic import write_json
from trainshed.store.digests import digest_of

FORMAT = 1


def fit(
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    train: Train,
    seed: int,
    out: Path,
    checkpoints: Path,
) -> Model | None:
    classifier = Classifier(dataset, model, train, seed)
    trained = train_model(classifier, devices, train, seed, checkpoints)
    if trained is None:
        return None

    served = out / SERVED
    graph_digest = export_graph(
        trained.model,
        lambda pixels: classifier.log_probabilities(trained.model, pixels, training=False),
        classifier.probe,
        served / "graph",
    )
    description = {"format": FORMAT, "classes": dataset.classes, "reader": reader_settings(dataset)}
    write_json(served / "model.json", description)
    write_json(served / "examples.json", {"train": classifier.train.digests, "val": classifier.val.digests})
    return Model(
        problem=dataset.problem,
        digest=digest_of([graph_digest, description]),
        weights=trained.model.count_params(),
        curves=trained.curves,
        kept_epoch=trained.kept_epoch,
        resumed_from_step=trained.resumed_from_step,
    )
