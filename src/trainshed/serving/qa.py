"""The registered model: questions and passages in, answers out."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from transformers import AutoModelForQuestionAnswering

from .batches import CHECKPOINT, Batcher
from .passages import at_once, base_before, excess, is_inside_a_character, limit_for_answering
from .torch_gpus import find_gpus, turn_off_tf32
from .windows import Cutter, Numbers, Windows

Floats = NDArray[np.float32]

OUTPUTS = {"answer": object, "score": np.float64, "start": np.int64, "end": np.int64}
CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 2048, 16_384


@dataclass(frozen=True)
class Spans:
    """By question. A window's first token stands for "no answer here"."""

    starts: Numbers  # In the passage's characters.
    ends: Numbers
    scores: Floats  # The probability of the start times that of the end, in the span's window.
    doubts: Floats  # By how much "no answer" outscores the span, in logits. Infinite where there is no span.
    no_answer_scores: Floats

    @classmethod
    def joined(cls, parts: list["Spans"]) -> "Spans":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def answers(self, contexts: list[str], threshold: float | None) -> list[tuple[str, float, int, int]]:
        """Text, score, start and end. With no threshold, every passage that has a token gives an answer."""
        answers = []
        for row, context in enumerate(contexts):
            if np.isinf(self.doubts[row]):
                answers.append(("", 0.0, 0, 0))
            elif threshold is not None and self.doubts[row] > threshold:
                answers.append(("", float(self.no_answer_scores[row]), 0, 0))
            else:
                start, end = _whole_words(context, int(self.starts[row]), int(self.ends[row]))
                answers.append((context[start:end], float(self.scores[row]), start, end))
        return answers


def best_spans(windows: Windows, logits: Floats, longest: int) -> Spans:
    """`logits` has two rows, for starts and for ends, and a column for each token."""
    begins, firsts, lengths = windows.begins, windows.firsts, windows.lengths
    longest = min(longest, int(lengths.max()))
    starts, ends = np.where(windows.in_passage, logits, -np.inf)
    stops = begins + lengths

    totals = starts + _running_max(ends, begins, stops, longest)
    best = np.maximum.reduceat(totals, begins[firsts])
    winners = np.flatnonzero(totals == np.repeat(best, np.add.reduceat(lengths, firsts)))
    first = winners[np.searchsorted(winners, begins[firsts])]
    window = np.searchsorted(begins, first, "right") - 1
    reach = np.minimum(first[:, None] + np.arange(longest), stops[window, None] - 1)
    last = first + ends[reach].argmax(axis=1)

    starts[begins], ends[begins] = logits[:, begins]
    no_answer = starts[begins] + ends[begins]
    whole = log_sums(starts, windows) + log_sums(ends, windows)
    return Spans(
        starts=windows.offsets[first, 0],
        ends=windows.offsets[last, 1],
        scores=np.exp(best - whole[window]),
        # The window that doubts least: the others may be right that the answer is not in them.
        doubts=np.minimum.reduceat(no_answer, firsts) - best,
        no_answer_scores=np.exp(np.minimum.reduceat(no_answer - whole, firsts)),
    )


def log_sums(logits: Floats, windows: Windows) -> Floats:
    """The logarithm of the softmax's denominator, by window."""
    peaks = np.maximum.reduceat(logits, windows.begins)
    sums = np.add.reduceat(np.exp(logits - np.repeat(peaks, windows.lengths)), windows.begins)
    return np.asarray(peaks + np.log(sums))


def _running_max(values: Floats, begins: Numbers, stops: Numbers, width: int) -> Floats:
    """Of each token and those after it in its window. Each pass doubles how far it looks."""
    highest, seen = values.copy(), 1
    while seen < width:
        step = min(seen, width - seen)
        # A window's last tokens already see all the rest of it, and must not look into the next one.
        lasts = np.maximum(stops[:, None] - 1 - np.arange(step), begins[:, None])
        kept = highest[lasts]
        np.maximum(highest[:-step], highest[step:], out=highest[:-step])
        highest[lasts] = kept
        seen += step
    return highest


def _whole_words(context: str, start: int, end: int) -> tuple[int, int]:
    """A token may be a piece of a word, and some tokenizers count the space before it."""
    start = end - len(context[start:end].lstrip())
    end = start + len(context[start:end].rstrip())
    while _is_inside_a_word(context, start):
        start -= 1
    while _is_inside_a_word(context, end):
        end += 1
    return start, end


def _is_inside_a_word(context: str, place: int) -> bool:
    """Only letters that have a case count: scripts without one often have no spaces either."""
    if is_inside_a_character(context, place):
        return True
    pair = base_before(context, place) + context[place : place + 1]
    return len(pair) == 2 and (pair.isdecimal() or all(each.islower() or each.isupper() for each in pair))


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
