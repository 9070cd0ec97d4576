"""Fine-tunes an encoder, and saves it as an ordinary Hugging Face folder."""

import shutil
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForQuestionAnswering, PreTrainedModel

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.digests import digest_of, file_digest
from trainshed.engines.batches import Rows
from trainshed.engines.building import build_model
from trainshed.engines.run import Run
from trainshed.engines.torch.loop import train_model
from trainshed.engines.torch.objective import Batch
from trainshed.engines.warm_start import Weights
from trainshed.problems.qa.prepared import LIMITS, TOKENIZER, WINDOWING, PreparedSplit
from trainshed.records import Dataset, Split
from trainshed.serving.batches import CHECKPOINT, Batcher, takes_types
from trainshed.settings import ModelSettings

FORMAT = 1


def open_split(dataset: Dataset, split: Split) -> PreparedSplit:
    return PreparedSplit(dataset.folder, split)


def fit(train: PreparedSplit, val: PreparedSplit, run: Run) -> None:
    model = run.train_with(train_model, SpanObjective(train, val, run.model), read_weights=_weights_in)
    prepared, checkpoint = run.dataset.folder, run.model_dir / CHECKPOINT
    shutil.copytree(prepared / TOKENIZER, checkpoint)
    model.save_pretrained(checkpoint)
    origin = run.model.pretrained.hub_id if run.model.pretrained else None
    windowing, limits = read_json(prepared / WINDOWING), read_json(prepared / LIMITS)
    write_json(run.model_dir / "model.json", {"format": FORMAT, "base_model": origin, **windowing, **limits})
    # The limits change no answer, so they are not in the digest.
    config = read_json(checkpoint / "config.json") | {"transformers_version": None}
    files = [*sorted(checkpoint.glob("*.safetensors")), checkpoint / "tokenizer.json"]
    run.outcome.digest = digest_of([windowing, config, *map(file_digest, files)])
    run.outcome.weights = model.num_parameters()
    run.outcome.has_seen_examples = bool(run.settings.epochs)


def _weights_in(model_dir: Path) -> Weights:
    return dict(AutoModelForQuestionAnswering.from_pretrained(model_dir / CHECKPOINT).state_dict())


class SpanObjective:
    """The objective: cross-entropy on the answer's first and last token in each window."""

    metrics = ("loss",)

    def __init__(self, train: PreparedSplit, val: PreparedSplit, model: ModelSettings) -> None:
        self.model = model
        self.splits: dict[Split, PreparedSplit] = {"train": train, "val": val}
        self.lengths = {name: split.windows.lengths for name, split in self.splits.items()}
        self.sizes = {name: len(lengths) for name, lengths in self.lengths.items()}
        self._batchers: dict[Split, Batcher] = {}

    def build(self) -> Any:
        network = build_model(self.model, PreTrainedModel, pretrained=self.model.pretrained)
        pad_id, gives_types = getattr(network.config, "pad_token_id", None), takes_types(network)
        self._batchers = {
            name: Batcher(split.windows, pad_id, gives_types) for name, split in self.splits.items()
        }
        return network

    def batch(self, split: Split, rows: Rows, epoch: int | None = None) -> Batch:
        inputs = {name: torch.from_numpy(each) for name, each in self._batchers[split].inputs(rows).items()}
        return Batch(inputs, torch.from_numpy(self.splits[split].labels[rows]))

    def measure(self, output: Any, batch: Batch) -> dict[str, torch.Tensor]:
        assert isinstance(batch.inputs, dict)
        # transformers' own loss counts padding in the softmax, and so depends on the batch's other rows.
        is_padding = batch.inputs["attention_mask"][..., None] == 0
        logits = torch.stack([output.start_logits, output.end_logits], dim=-1).float()
        losses = cross_entropy(logits.masked_fill(is_padding, -torch.inf), batch.targets, reduction="none")
        return {"loss": losses.mean(dim=1)}
