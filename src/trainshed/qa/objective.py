"""What the PyTorch loop needs to train an encoder to point at answers."""

from typing import Any

import torch
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from trainshed.engines.building import build_model
from trainshed.engines.pytorch.objective import Batch
from trainshed.engines.settings import ModelSettings
from trainshed.engines.shares import Rows
from trainshed.qa.arrays import PreparedSplit
from trainshed.qa.standalone.batches import Batcher
from trainshed.records import Dataset, Split


class Pointer:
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
