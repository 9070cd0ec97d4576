"""The registered text classifier: an encoder, any word counts beside it, and a linear head."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from tokenizers import Tokenizer

from .answers import checking_loader
from .onnx_graph import ONNX_FILE, OnnxGraph

CHECKPOINT, HEAD, DESCRIPTION = "checkpoint", "head.npz", "text.json"
CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 2048, 16_384
MAX_CHARS_PER_TOKEN = 40  # The rest of a long text is not even tokenised.

Floats = NDArray[np.float32]


class Encoder:
    """Turns texts into vectors, with a `network` whose `serve` takes token ids and their mask."""

    def __init__(
        self, network: Any, tokenizer: Tokenizer, max_tokens: int, width: int, pad_id: int | None
    ) -> None:
        self.network, self.tokenizer, self.max_tokens = network, tokenizer, max_tokens
        self.width, self.pad_id, self.batch_tokens = width, pad_id or 0, CPU_BATCH_TOKENS
        tokenizer.no_padding()
        tokenizer.enable_truncation(max_tokens)

    def place_on(self, device: str | None) -> "Encoder":
        self.batch_tokens = CPU_BATCH_TOKENS if self.network.place_on(device) == "cpu" else GPU_BATCH_TOKENS
        return self

    def tokenize(self, texts: Sequence[str]) -> list[Any]:
        limit = self.max_tokens * MAX_CHARS_PER_TOKEN
        return list(self.tokenizer.encode_batch_fast([text[:limit] for text in texts]))

    def pad(self, tokens: Sequence[Sequence[int]]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        lengths = np.array([len(each) for each in tokens])
        mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        ids = np.full(mask.shape, self.pad_id, np.int64)
        ids[mask] = np.concatenate(tokens)
        return ids, mask.astype(np.int64)

    def embed(self, texts: Sequence[str]) -> Floats:
        """Return a row for each text. Those of like length share a batch, so that little is padded."""
        tokens = [each.ids for each in self.tokenize(texts)]
        order = np.argsort([-len(each) for each in tokens], kind="stable")
        features = np.empty((len(texts), self.width), np.float32)
        while len(order):
            rows, order = np.split(order, [self.batch_tokens // (len(tokens[order[0]]) + 1) + 1])
            features[rows] = self.network.serve(*self.pad([tokens[row] for row in rows]))
        return features


def word_counter(**options: Any) -> TfidfVectorizer:
    return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, dtype=np.float32, **options)


def texts_of(column: pd.Series) -> list[str]:
    return list(column.astype(object).fillna("").map(str.strip))


class Classifier:
    def __init__(self, model_dir: Path, device: str | None = None) -> None:
        self.description = described = json.loads((model_dir / DESCRIPTION).read_bytes())
        with np.load(model_dir / HEAD) as stored:
            self.head = dict(stored)
        tokenizer = Tokenizer.from_file(str(model_dir / CHECKPOINT / "tokenizer.json"))
        pad_id = json.loads((model_dir / CHECKPOINT / "config.json").read_bytes()).get("pad_token_id")
        reading = tokenizer, described["max_tokens"], len(self.head["weights"]), pad_id
        if (model_dir / ONNX_FILE).exists():
            self.encoder = Encoder(OnnxGraph(model_dir / ONNX_FILE), *reading)
        else:
            from .torch_encoders import MeanPooling

            self.encoder = Encoder(MeanPooling.load(model_dir / CHECKPOINT), *reading).place_on(device)
        self.embed: Callable[[Sequence[str]], Floats] = self.encoder.embed  # Scoring puts a cache before it.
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
