"""Trains a jet tagger and exports it with its preprocessing."""

from pathlib import Path

from trainshed.classification.files import reader_settings
from trainshed.engines.keras.exporting import export_model
from trainshed.engines.keras.loop import train_model
from trainshed.engines.settings import ModelSettings
from trainshed.jets.objective import Tagger
from trainshed.jets.scores import score_jets
from trainshed.jets.settings import Train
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
    tagger = Tagger(dataset, model, train)
    trained = train_model(tagger, devices, train, seed, checkpoints)
    if trained is None:
        return None
    return export_model(
        trained,
        lambda features, counts: tagger.log_probabilities(trained.model, features, counts, training=False),
        tagger.probe,
        dataset,
        # The probe follows the statistics, so its answers alone would not show them in the digest.
        {"reader": reader_settings(dataset), "mean": tagger.mean.tolist(), "spread": tagger.spread.tolist()},
        examples={"train": tagger.train.digests, "val": tagger.val.digests},
        validate=lambda graph: score_jets(tagger.val, graph).scores("val"),
        out=out,
    )
