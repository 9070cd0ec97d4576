"""The registered model: questions and passages in, answers out."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForQuestionAnswering

from .batches import Batcher
from .spans import Floats, best_spans
from .windows import Cutter, Windows

CHECKPOINT = "checkpoint"  # An ordinary Hugging Face folder.
QUESTIONS_AT_ONCE = 1024
TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 16_384}


class Predictor:
    def __init__(
        self,
        folder: Path,
        max_answer_tokens: int = 30,
        no_answer_threshold: float | None = None,
        device: str | None = None,
    ) -> None:
        description = json.loads((folder / "model.json").read_bytes())
        tokenizer = Tokenizer.from_file(str(folder / CHECKPOINT / "tokenizer.json"))
        self.cutter = Cutter(tokenizer, description["window"], description["stride"])
        self.max_answer_tokens, self.no_answer_threshold = max_answer_tokens, no_answer_threshold
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.model = AutoModelForQuestionAnswering.from_pretrained(folder / CHECKPOINT).to(self.device).eval()

    @torch.inference_mode()
    def logits(self, windows: Windows, progress: Callable[[int], None] = lambda tokens: None) -> Floats:
        batcher, order = Batcher(windows, self.model), np.argsort(-windows.lengths, kind="stable")
        logits, done = np.empty((2, len(windows.ids)), np.float32), 0
        while len(order):
            rows, order = np.split(order, [TOKENS_AT_ONCE[self.device.type] // windows.lengths[order[0]] + 1])
            output = self.model(**{name: each.to(self.device) for name, each in batcher.inputs(rows).items()})
            tokens, is_real = batcher.tokens(rows)
            both = torch.stack([output.start_logits, output.end_logits]).cpu().numpy()
            logits[:, tokens[is_real]] = both[:, is_real]
            progress(done := done + int(is_real.sum()))
        return logits

    def predict(self, model_input: pd.DataFrame) -> pd.DataFrame:
        asked = model_input[["question", "context"]]
        for row, column in np.argwhere(asked.isna())[:1]:
            raise ValueError(f"Row {row} has no {asked.columns[column]}.")
        answers = []
        for start in range(0, len(asked), QUESTIONS_AT_ONCE):
            questions, contexts = asked.iloc[start : start + QUESTIONS_AT_ONCE].to_numpy().T.tolist()
            windows = self.cutter.cut(questions, contexts)
            spans = best_spans(windows, self.logits(windows), self.max_answer_tokens)
            answers += spans.answers(contexts, self.no_answer_threshold)
        return pd.DataFrame(answers, columns=["answer", "score", "start", "end"])


def _load_pyfunc(data_path: str, model_config: dict[str, Any] | None = None) -> Predictor:
    """MLflow's entry point."""
    return Predictor(Path(data_path), **(model_config or {}))
