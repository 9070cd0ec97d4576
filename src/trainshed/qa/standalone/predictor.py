"""The registered model: questions and passages in, answers out."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForQuestionAnswering

from .batches import Batcher
from .gpus import find_gpus, turn_off_tf32
from .lengths import at_once, excess, limit_for_answering
from .spans import Floats, best_spans
from .windows import Cutter, Windows

CHECKPOINT = "checkpoint"  # An ordinary Hugging Face folder.
OUTPUTS = {"answer": object, "score": np.float64, "start": np.int64, "end": np.int64}
CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 2048, 16_384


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
        self.max_passage_chars = limit_for_answering(description["max_passage_chars"])
        self.max_answer_tokens, self.no_answer_threshold = max_answer_tokens, no_answer_threshold
        self.device = torch.device(device or next(iter(find_gpus()[0]), "cpu"))
        self.batch_tokens = CPU_BATCH_TOKENS if self.device.type == "cpu" else GPU_BATCH_TOKENS
        if self.device.type == "cuda":
            turn_off_tf32()
        self.model = AutoModelForQuestionAnswering.from_pretrained(folder / CHECKPOINT).to(self.device).eval()

    @torch.inference_mode()
    def logits(self, windows: Windows) -> Floats:
        batcher, order = Batcher(windows, self.model), np.argsort(-windows.lengths, kind="stable")
        logits = np.empty((2, len(windows.ids)), np.float32)
        while len(order):
            rows, order = np.split(order, [self.batch_tokens // windows.lengths[order[0]] + 1])
            output = self.model(**{name: each.to(self.device) for name, each in batcher.inputs(rows).items()})
            tokens, is_real = batcher.tokens(rows)
            both = torch.stack([output.start_logits, output.end_logits]).cpu().numpy()
            logits[:, tokens[is_real]] = both[:, is_real]
        return logits

    def predict(self, model_input: pd.DataFrame) -> pd.DataFrame:
        asked = model_input[["question", "context"]]
        for row, column in np.argwhere(asked.isna())[:1]:
            raise ValueError(f"Row {row} has no {asked.columns[column]}.")
        questions, contexts = asked["question"].tolist(), asked["context"].tolist()
        for row, question in enumerate(questions):
            if cause := excess(question, contexts[row], self.max_passage_chars):
                raise ValueError(f"Row {row} {cause}")
            if not question.strip():  # Nothing is asked, so there is no answer, as in an empty passage.
                contexts[row] = ""
        answers = []
        for some in at_once(questions, contexts):
            windows = self.cutter.cut(questions[some], contexts[some])
            spans = best_spans(windows, self.logits(windows), self.max_answer_tokens)
            answers += spans.answers(contexts[some], self.no_answer_threshold)
        # pandas's own type for text cannot hold half of a surrogate pair.
        return pd.DataFrame(answers, columns=list(OUTPUTS), dtype=object).astype(OUTPUTS)


def _load_pyfunc(data_path: str, model_config: dict[str, Any] | None = None) -> Predictor:
    """MLflow's entry point."""
    return Predictor(Path(data_path), **(model_config or {}))
