"""Trains an image classifier and exports it with its preprocessing."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainshed.engines.keras.exporting import export_model
from trainshed.engines.keras.loop import train_model
from trainshed.engines.settings import ModelSettings
from trainshed.images.objective import objective
from trainshed.images.scores import answer_all
from trainshed.images.settings import Train
from trainshed.images.transfer import Frozen
from trainshed.picture_sets.ranges import describe_reader
from trainshed.records import Dataset, Devices, Model, Scores


def fit(
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    train: Train,
    seed: int,
    out: Path,
    checkpoints: Path,
) -> Model | None:
    classifier = objective(dataset, model, train, seed)
    trained = train_model(classifier, devices, train, seed, checkpoints)
    if trained is None:
        return None
    learnt = trained.model
    whole = classifier.on_backbone(learnt) if isinstance(classifier, Frozen) else learnt

    def validate(graph: Callable[..., Any]) -> Scores:
        def from_features(features: Any) -> Any:
            return classifier.log_probabilities(learnt, features, training=False)

        return answer_all(classifier.val, from_features if model.is_frozen else graph).scores("val")

    return export_model(
        replace(trained, model=whole),
        lambda pixels: classifier.log_probabilities(whole, pixels, training=False),
        (classifier.probe,),
        dataset,
        describe_reader(dataset),
        examples={"train": classifier.train.digests, "val": classifier.val.digests},
        validate=validate,
        out=out,
    )
