"""Fine-tunes an encoder, and saves it as an ordinary Hugging Face folder."""

import shutil
from pathlib import Path

from trainshed.engines.pytorch.loop import train_model
from trainshed.engines.settings import ModelSettings
from trainshed.qa.arrays import CUTTING, LIMITS, TOKENIZER
from trainshed.qa.objective import Pointer
from trainshed.qa.settings import Train
from trainshed.qa.standalone.predictor import CHECKPOINT
from trainshed.records import SERVED, Dataset, Devices, Model
from trainshed.store.atomic import read_json, write_json
from trainshed.store.digests import digest_of, file_digest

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
    pointer = Pointer(dataset, model)
    trained = train_model(pointer, devices, train, seed, checkpoints)
    if trained is None:
        return None
    served, cutting = out / SERVED, read_json(dataset.folder / CUTTING)
    shutil.copytree(dataset.folder / TOKENIZER, served / CHECKPOINT)
    trained.model.save_pretrained(served / CHECKPOINT)
    origin = model.pretrained.hub_id if model.pretrained else None
    limits = read_json(dataset.folder / LIMITS)  # They change no answer, so they are in no digest.
    write_json(served / "model.json", {"format": FORMAT, "base_model": origin, **cutting, **limits})
    # With no epochs it has seen none of them.
    seen: dict[str, list[str]] = {
        name: split.index()["digests"] if train.epochs else [] for name, split in pointer.splits.items()
    }
    write_json(served / "examples.json", seen)
    config = read_json(served / CHECKPOINT / "config.json") | {"transformers_version": None}
    answering = [*sorted((served / CHECKPOINT).glob("*.safetensors")), served / CHECKPOINT / "tokenizer.json"]
    return Model(
        problem=dataset.problem,
        digest=digest_of([cutting, config, *map(file_digest, answering)]),
        weights=trained.model.num_parameters(),
        curves=trained.curves,
        kept_epoch=trained.kept_epoch,
        resumed_from_step=trained.resumed_from_step,
        validation=None,
    )
