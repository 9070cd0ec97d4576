"""Trains a generator, and exports its velocity."""

import functools
from pathlib import Path

from trainshed.engines.keras.exporting import export_model
from trainshed.engines.keras.loop import train_model
from trainshed.engines.settings import ModelSettings
from trainshed.events import Caution, Note, emit
from trainshed.generation.objective import objective
from trainshed.generation.scores import score
from trainshed.generation.settings import Train
from trainshed.picture_sets.ranges import describe_reader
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
    if model.pretrained:
        emit(Note(f"starting from {model.pretrained.path}"))
    matching = objective(dataset, model, train, seed)
    trained = train_model(matching, devices, train, seed, checkpoints, train.average_decay)
    if trained is None:
        return None
    rows, classes = matching.restored_rows, len(dataset.classes)
    if rows not in (None, classes, classes + 1):
        emit(
            Caution(
                f"{model.pretrained} has {rows} rows of classes, and the data has {classes} classes, "
                "so the class embedding started afresh."
            )
        )
    knows_no_class = rows == classes + 1 or bool(train.epochs and train.label_dropout)
    return export_model(
        trained,
        functools.partial(matching.velocity, trained.model),
        matching.probe,
        dataset,
        {"shape": dataset.example_shape, **describe_reader(dataset), "guidable": knows_no_class},
        examples={"train": matching.train.digests, "val": matching.val.digests},
        validate=lambda graph: score(graph, dataset, "val"),
        out=out,
    )
