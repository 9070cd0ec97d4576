"""Trains an image classifier and exports it with its preprocessing."""

from pathlib import Path

from trainshed.classification.files import reader_settings
from trainshed.engines.keras.classifying import export_classifier
from trainshed.engines.keras.loop import train_model
from trainshed.engines.settings import ModelSettings
from trainshed.images.objective import Classifier
from trainshed.images.scores import answer_all
from trainshed.images.settings import Train
from trainshed.records import Dataset, Devices, Model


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
    return export_classifier(
        trained,
        lambda pixels: classifier.log_probabilities(trained.model, pixels, training=False),
        (classifier.probe,),
        dataset,
        {"reader": reader_settings(dataset)},
        examples={"train": classifier.train.digests, "val": classifier.val.digests},
        validate=lambda graph: answer_all(classifier.val, graph).scores("val"),
        out=out,
    )
