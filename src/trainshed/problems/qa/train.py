"""Fine-tunes an encoder, and saves it as an ordinary Hugging Face folder."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.digests import digest_of, file_digest
from trainshed.engines.batches import Rows
from trainshed.engines.building import build_model
from trainshed.engines.torch.loop import train_model
from trainshed.engines.torch.objective import Batch
from trainshed.problems.qa.prepared import LIMITS, TOKENIZER, WINDOWING, PreparedSplit
from trainshed.records import SERVED, Dataset, Devices, Model, Split
from trainshed.serving.batches import CHECKPOINT, Batcher
from trainshed.settings import ModelSettings

if TYPE_CHECKING:  # That module imports the readers, which must stay out of the cache key.
    from trainshed.problems.qa.settings import Train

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
    """Fine-tune the encoder and save it to `out`. Only the chief worker returns a model."""
    objective = SpanObjective(dataset, model)
    trained = train_model(objective, devices, train, seed, checkpoints)
    if trained is None:
        return None
    served, windowing = out / SERVED, read_json(dataset.folder / WINDOWING)
    shutil.copytree(dataset.folder / TOKENIZER, served / CHECKPOINT)
    trained.model.save_pretrained(served / CHECKPOINT)
    origin = model.pretrained.hub_id if model.pretrained else None
    limits = read_json(dataset.folder / LIMITS)  # They change no answer, so they are in no digest.
    write_json(served / "model.json", {"format": FORMAT, "base_model": origin, **windowing, **limits})
    # With no epochs, the model has seen no examples.
    seen: dict[str, list[str]] = {
        name: split.index()["digests"] if train.epochs else [] for name, split in objective.splits.items()
    }
    write_json(served / "examples.json", seen)
    config = read_json(served / CHECKPOINT / "config.json") | {"transformers_version": None}
    model_files = [
        *sorted((served / CHECKPOINT).glob("*.safetensors")),
        served / CHECKPOINT / "tokenizer.json",
    ]
    return Model(
        problem=dataset.problem,
        digest=digest_of([windowing, config, *map(file_digest, model_files)]),
        weights=trained.model.num_parameters(),
        curves=trained.curves,
        kept_epoch=trained.kept_epoch,
        resumed_from_step=trained.resumed_from_step,
        validation=None,
    )


class SpanObjective:
    """The objective: cross-entropy on the answer's first and last token in each window."""

    def __init__(self, dataset: Dataset, model: ModelSettings) -> None:
        self.model = model
        self.splits: dict[Split, PreparedSplit] = {
            "train": PreparedSplit(dataset.folder, "train"),
            "val": PreparedSplit(dataset.folder, "val"),
        }
        self.lengths = {name: split.windows.lengths for name, split in self.splits.items()}
        self._batchers: dict[Split, Batcher] = {}

    def build(self) -> Any:
        network = build_model(self.model, PreTrainedModel, pretrained=self.model.pretrained)
        self._batchers = {name: Batcher(split.windows, network) for name, split in self.splits.items()}
        return network

    def batch(self, split: Split, rows: Rows) -> Batch:
        return Batch(self._batchers[split].inputs(rows), torch.from_numpy(self.splits[split].labels[rows]))

    def loss(self, output: Any, batch: Batch) -> torch.Tensor:
        # transformers' own loss counts padding in the softmax, and so depends on the batch's other rows.
        is_padding = batch.inputs["attention_mask"][..., None] == 0
        logits = torch.stack([output.start_logits, output.end_logits], dim=-1).float()
        return cross_entropy(logits.masked_fill(is_padding, -torch.inf), batch.targets, reduction="sum") / 2
