"""Trains a text classifier: a head on the frozen encoder's features, or the whole on the PyTorch loop."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from trainshed.cache.atomic import read_json, write_json
from trainshed.data.prepared import FEATURES, features_file, map_rows
from trainshed.engines.batches import Rows, in_batches
from trainshed.engines.run import Run
from trainshed.engines.settings import LR_FACTOR
from trainshed.engines.torch.loop import train_model
from trainshed.engines.torch.objective import Batch
from trainshed.engines.warm_start import Weights
from trainshed.events import Note, emit
from trainshed.problems.text.encoder import CHUNK_TEXTS, check_texts, load_encoder
from trainshed.problems.text.head import Choice, Head, Inputs, Labels, choose, fit_svm
from trainshed.records import SPLITS, Split
from trainshed.serving.columns import as_text
from trainshed.serving.text import CHECKPOINT, DESCRIPTION, HEAD, Encoder, texts_of
from trainshed.serving.torch_encoders import MeanPooling

FORMAT = 1
HEAD_LR_FACTOR = 20
PROBE_TEXTS = 2000


def fit(train: pd.DataFrame, val: pd.DataFrame, run: Run) -> None:
    assert run.model.pretrained
    table, codes = pd.concat([train, val]), {name: code for code, name in enumerate(run.classes)}
    texts = texts_of(table.drop(columns=run.target).iloc[:, 0])
    labels = np.array([codes.get(as_text(value), -1) for value in table[run.target]], np.int64)
    encoder, tokenizer = load_encoder(run.model)
    check_texts(texts, encoder, tokenizer, run.model.pretrained)
    if run.model.is_frozen:
        head, choice = _fit_head(texts, labels, len(train), run)
        own = {"choice": asdict(choice), "features": read_json(run.dataset.folder / FEATURES)["id"]}
    else:
        encoder.network, linear = run.train_with(
            train_model, FineTuning(encoder, texts, labels, len(train), run), read_weights=_weights_in
        ).children()
        head, own = (
            Head([], {"weights": linear.weight.detach().numpy().T, "bias": linear.bias.detach().numpy()}),
            {},
        )
    encoder.network.model.save_pretrained(run.model_dir / CHECKPOINT)
    tokenizer.save_pretrained(run.model_dir / CHECKPOINT)
    np.savez(run.model_dir / HEAD, allow_pickle=False, **head.arrays)
    description = {"classes": run.classes, "max_tokens": encoder.max_tokens, "words": head.words, **own}
    write_json(run.model_dir / DESCRIPTION, {"format": FORMAT, **description})


def _fit_head(texts: list[str], labels: Labels, size: int, run: Run) -> tuple[Head, Choice]:
    """Choose on the validation rows, which come after the first `size`, and then fit to all."""
    dataset, settings = run.dataset, run.settings
    features = np.concatenate(
        [
            map_rows(
                features_file(dataset.folder, split),
                np.float32,
                (dataset.sizes[split], *dataset.example_shape),
            )
            for split in SPLITS[:2]
        ]
    )
    choice = Choice(settings.c or Choice.c)
    if run.refit_of:
        choice = Choice(**read_json(run.refit_of / DESCRIPTION)["choice"])
    elif (labels[size:] >= 0).any():
        rows = Inputs(features[:size], texts[:size], settings.word_weight)(features, texts)
        choice, predictions = choose(
            rows[:size], labels[:size], rows[size:], labels[size:], settings.c, run.seed
        )
        run.log_val_predictions(predictions)
        emit(Note(f"the head has train.c={choice.c:g}"))
    inputs, is_known = Inputs(features, texts, settings.word_weight), labels >= 0
    return inputs.head(
        *fit_svm(inputs(features, texts)[is_known], labels[is_known], choice, run.seed)
    ), choice


def _weights_in(model_dir: Path) -> Weights:
    """Return a model's weights as `Network` names them. A head that leans on word counts is of no use."""
    weights = dict(MeanPooling.load(model_dir / CHECKPOINT).state_dict(prefix="encoder."))
    with np.load(model_dir / HEAD) as head:
        if "word_weights" not in head:
            weights |= {
                "head.weight": torch.tensor(head["weights"].T),
                "head.bias": torch.tensor(head["bias"]),
            }
    return weights


class Network(nn.Module):
    def __init__(self, encoder: nn.Module, head: nn.Linear) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.encoder(ids, mask))
        return logits


class FineTuning:
    """The objective: cross-entropy, from a head that already fits the encoder as it came."""

    metrics = ("loss", "accuracy")

    def __init__(self, encoder: Encoder, texts: list[str], labels: Labels, size: int, run: Run) -> None:
        self.encoder, self.labels, self.run = encoder, labels, run
        self.tokens = [
            np.array(each.ids, np.int32)
            for chunk in in_batches(np.arange(len(texts)), CHUNK_TEXTS)
            for each in encoder.tokenize([texts[row] for row in chunk])
        ]
        self.rows: dict[Split, Rows] = {
            "train": np.arange(size),
            "val": size + np.flatnonzero(labels[size:] >= 0),
        }
        self.sizes = {split: len(rows) for split, rows in self.rows.items()}
        lengths = np.array(list(map(len, self.tokens)))
        self.lengths = {split: lengths[rows] for split, rows in self.rows.items()}
        # A random head would send gradients of noise into the encoder. Each class gives its first few texts.
        turns = pd.Series(labels[:size]).groupby(labels[:size]).cumcount().to_numpy()
        sample = np.argsort(turns, kind="stable")[: max(PROBE_TEXTS, len(run.classes))]
        features = encoder.place_on(run.device).embed([texts[row] for row in sample])
        inputs = Inputs(features, [], 0)
        self.start = inputs.head(*fit_svm(inputs(features, []), labels[sample], Choice(), run.seed)).arrays
        encoder.place_on("cpu")

    def build(self) -> Network:
        head = nn.Linear(*self.start["weights"].shape)
        head.weight.data, head.bias.data = (
            torch.tensor(self.start["weights"].T).contiguous(),
            torch.tensor(self.start["bias"]),
        )
        for weight in head.parameters():
            setattr(weight, LR_FACTOR, HEAD_LR_FACTOR)
        return Network(load_encoder(self.run.model)[0].network, head)

    def batch(self, split: Split, rows: Rows, epoch: int | None = None) -> Batch:
        chosen = self.rows[split][rows]
        inputs = self.encoder.pad([self.tokens[row] for row in chosen])
        return Batch(tuple(map(torch.from_numpy, inputs)), torch.from_numpy(self.labels[chosen]))

    def measure(self, output: Any, batch: Batch) -> dict[str, torch.Tensor]:
        loss = nn.functional.cross_entropy(output.float(), batch.targets, reduction="none")
        return {"loss": loss, "accuracy": (output.argmax(dim=1) == batch.targets).float()}
