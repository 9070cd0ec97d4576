"""The registered text classifier: an encoder, any word counts beside it, and a linear head."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from tokenizers import Tokenizer
from transformers import AutoModel

from .answers import checking_loader
from .torch_gpus import find_gpus, turn_off_tf32

CHECKPOINT, HEAD, DESCRIPTION = "checkpoint", "head.npz", "text.json"
BATCH_TOKENS = {"cpu": 2048, "gpu": 16_384}
MAX_CHARS_PER_TOKEN = 40  # The rest of a long text is not even tokenised.

Floats = NDArray[np.float32]


class Encoder(torch.nn.Module):
    """Turns a text into the mean of its tokens' states, scaled to length 1."""

    def __init__(self, network: Any, tokenizer: Tokenizer, max_tokens: int) -> None:
        super().__init__()
        self.network, self.tokenizer, self.max_tokens = network, tokenizer, max_tokens
        tokenizer.no_padding()
        tokenizer.enable_truncation(max_tokens)

    def tokenize(self, texts: Sequence[str]) -> list[Any]:
        limit = self.max_tokens * MAX_CHARS_PER_TOKEN
        return list(self.tokenizer.encode_batch_fast([text[:limit] for text in texts]))

    def pad(self, tokens: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        lengths = torch.tensor([len(each) for each in tokens])
        mask = torch.arange(max(int(lengths.max()), 1)) < lengths[:, None]
        ids = torch.full(mask.shape, getattr(self.network.config, "pad_token_id", None) or 0)
        ids[mask] = torch.from_numpy(np.concatenate(tokens).astype(np.int64))
        return ids, mask.long()

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.network(input_ids=ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states.float() * mask[..., None]).sum(dim=1))

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Floats:
        """Return a row for each text. Those of like length share a batch, so that little is padded."""
        tokens, device = [each.ids for each in self.tokenize(texts)], self.network.device
        order = np.argsort([-len(each) for each in tokens], kind="stable")
        budget = BATCH_TOKENS["cpu" if device.type == "cpu" else "gpu"]
        features = np.empty((len(texts), self.network.config.hidden_size), np.float32)
        while len(order):
            rows, order = np.split(order, [budget // (len(tokens[order[0]]) + 1) + 1])
            inputs = (each.to(device) for each in self.pad([tokens[row] for row in rows]))
            features[rows] = self(*inputs).cpu().numpy()
        return features


def word_counter(**options: Any) -> TfidfVectorizer:
    return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, dtype=np.float32, **options)


def texts_of(column: pd.Series) -> list[str]:
    return list(column.astype(object).fillna("").map(str.strip))


class Classifier:
    def __init__(self, model_dir: Path, device: str | None = None) -> None:
        self.description = described = json.loads((model_dir / DESCRIPTION).read_bytes())
        place = torch.device(device or next(iter(find_gpus()[0]), "cpu"))
        if place.type == "cuda":
            turn_off_tf32()
        network = AutoModel.from_pretrained(model_dir / CHECKPOINT)
        tokenizer = Tokenizer.from_file(str(model_dir / CHECKPOINT / "tokenizer.json"))
        self.encoder = Encoder(network, tokenizer, described["max_tokens"]).to(place).eval()
        self.embed: Callable[[Sequence[str]], Floats] = self.encoder.embed  # Scoring puts a cache before it.
        with np.load(model_dir / HEAD) as stored:
            self.head = dict(stored)
        self.counter = word_counter(vocabulary=described["words"]) if described["words"] else None
        if self.counter:
            self.counter.idf_ = self.head["idf"]

    def __call__(self, table: pd.DataFrame) -> pd.DataFrame:
        texts = texts_of(table.iloc[:, 0])
        logits = self.embed(texts) @ self.head["weights"] + self.head["bias"]
        if self.counter and texts:
            logits += self.counter.transform(texts) @ self.head["word_weights"]
        return pd.DataFrame(softmax(logits.astype(np.float64), axis=1), columns=self.description["classes"])


def load(model_dir: Path, device: str | None = None) -> Classifier:
    return Classifier(model_dir, device)


_load_pyfunc = checking_loader(load)  # MLflow's entry point.
