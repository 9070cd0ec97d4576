"""The registered question-answering model: questions and passages in, answers out."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tokenizers import Tokenizer

from .batches import CHECKPOINT, Batcher, takes_types
from .onnx_graph import ONNX_FILE, OnnxGraph
from .passages import base_before, chunk_questions, is_inside_a_character, length_fault, serving_max_chars
from .pyfunc import pyfunc_loader
from .windows import Numbers, Windower, Windows

Floats = NDArray[np.float32]
Answer = tuple[str, float, int, int]

OUTPUTS = {"answer": object, "score": np.float64, "start": np.int64, "end": np.int64}
CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 2048, 16_384


@dataclass(frozen=True)
class Spans:
    """The best answer span of each question. A window's first token stands for "no answer here"."""

    starts: Numbers  # In the passage's characters.
    ends: Numbers
    scores: Floats  # The probability of the start times that of the end, in the span's window.
    null_odds: Floats  # The logit of "no answer" minus the span's. Infinite where there is no span.
    no_answer_scores: Floats

    @classmethod
    def concatenate(cls, parts: list["Spans"]) -> "Spans":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def answers(self, contexts: list[str], threshold: float | None) -> list[Answer]:
        """Return (text, score, start, end) for each. With no threshold, only empty passages get none."""
        answers = []
        for row, context in enumerate(contexts):
            if np.isinf(self.null_odds[row]):
                answers.append(("", 0.0, 0, 0))
            elif threshold is not None and self.null_odds[row] > threshold:
                answers.append(("", float(self.no_answer_scores[row]), 0, 0))
            else:
                start, end = _whole_words(context, int(self.starts[row]), int(self.ends[row]))
                answers.append((context[start:end], float(self.scores[row]), start, end))
        return answers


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
        self.windower = Windower(tokenizer, description["window"], description["stride"])
        self.max_passage_chars = serving_max_chars(description["max_passage_chars"])
        self.max_answer_tokens, self.no_answer_threshold = max_answer_tokens, no_answer_threshold
        self.pad_id = json.loads((folder / CHECKPOINT / "config.json").read_bytes()).get("pad_token_id")
        if (folder / ONNX_FILE).exists():
            self.network: Any = OnnxGraph(folder / ONNX_FILE)
            device, self.gives_types = "cpu", len(self.network.inputs) > 2
        else:
            from .torch_encoders import SpanLogits

            self.network = SpanLogits.load(folder / CHECKPOINT)
            device, self.gives_types = self.network.place_on(device), takes_types(self.network.model)
        self.batch_tokens = CPU_BATCH_TOKENS if device == "cpu" else GPU_BATCH_TOKENS

    def logits(self, windows: Windows) -> Floats:
        """Return a row of start logits and a row of end logits, with a column for each token."""
        batcher = Batcher(windows, self.pad_id, self.gives_types)
        order = np.argsort(-windows.lengths, kind="stable")
        logits = np.empty((2, len(windows.ids)), np.float32)
        while len(order):
            rows, order = np.split(order, [self.batch_tokens // windows.lengths[order[0]] + 1])
            tokens, is_real = batcher.tokens(rows)
            both = self.network.serve(*batcher.inputs(rows).values())
            logits[:, tokens[is_real]] = both[:, is_real]
        return logits

    def __call__(self, model_input: pd.DataFrame) -> pd.DataFrame:
        answers = [answer for chunk, *_ in self.answer_in_chunks(model_input) for answer in chunk]
        # pandas's own type for text cannot hold half of a surrogate pair.
        return pd.DataFrame(answers, columns=list(OUTPUTS), dtype=object).astype(OUTPUTS)

    def answer_in_chunks(
        self, model_input: pd.DataFrame
    ) -> Iterator[tuple[list[Answer], Spans, Windows, Floats]]:
        """Yield the answers of a few questions at a time, with the spans, windows and logits behind them."""
        texts = model_input[["question", "context"]]
        if len(missing := np.argwhere(texts.isna())):
            row, column = missing[0]
            raise ValueError(f"Row {row} has no {texts.columns[column]}.")
        questions, contexts = texts["question"].tolist(), texts["context"].tolist()
        for row, question in enumerate(questions):
            if cause := length_fault(question, contexts[row], self.max_passage_chars):
                raise ValueError(f"Row {row} {cause}")
            if not question.strip():  # An empty question has no answer, just like an empty passage.
                contexts[row] = ""
        for chunk in chunk_questions(questions, contexts):
            windows = self.windower.cut(questions[chunk], contexts[chunk])
            logits = self.logits(windows)
            spans = best_spans(windows, logits, self.max_answer_tokens)
            yield spans.answers(contexts[chunk], self.no_answer_threshold), spans, windows, logits


def best_spans(windows: Windows, logits: Floats, max_tokens: int) -> Spans:
    """Find each question's best span of at most `max_tokens`, from what `Predictor.logits` returns."""
    first_tokens, first_windows, lengths = windows.first_tokens, windows.first_windows, windows.lengths
    max_tokens = min(max_tokens, int(lengths.max()))
    starts, ends = np.where(windows.in_passage, logits, -np.inf)
    stops = first_tokens + lengths

    totals = starts + _running_max(ends, first_tokens, stops, max_tokens)
    best = np.maximum.reduceat(totals, first_tokens[first_windows])
    winners = np.flatnonzero(totals == np.repeat(best, np.add.reduceat(lengths, first_windows)))
    first = winners[np.searchsorted(winners, first_tokens[first_windows])]
    window = np.searchsorted(first_tokens, first, "right") - 1
    reach = np.minimum(first[:, None] + np.arange(max_tokens), stops[window, None] - 1)
    last = first + ends[reach].argmax(axis=1)

    starts[first_tokens], ends[first_tokens] = logits[:, first_tokens]
    no_answer = starts[first_tokens] + ends[first_tokens]
    log_totals = log_sum_exp(starts, windows) + log_sum_exp(ends, windows)
    return Spans(
        starts=windows.offsets[first, 0],
        ends=windows.offsets[last, 1],
        scores=np.exp(best - log_totals[window]),
        # Take the window that most expects an answer: the others may be right that the answer is not in them.
        null_odds=np.minimum.reduceat(no_answer, first_windows) - best,
        no_answer_scores=np.exp(np.minimum.reduceat(no_answer - log_totals, first_windows)),
    )


def log_sum_exp(logits: Floats, windows: Windows) -> Floats:
    """Return the logarithm of each window's softmax denominator."""
    peaks = np.maximum.reduceat(logits, windows.first_tokens)
    sums = np.add.reduceat(np.exp(logits - np.repeat(peaks, windows.lengths)), windows.first_tokens)
    return np.asarray(peaks + np.log(sums))


load = Predictor
_load_pyfunc = pyfunc_loader(load)


def _running_max(values: Floats, first_tokens: Numbers, stops: Numbers, width: int) -> Floats:
    """Return the maximum over `width` tokens from each one on, within its window. Passes double the reach."""
    highest, seen = values.copy(), 1
    while seen < width:
        step = min(seen, width - seen)
        # A window's last tokens already see all the rest of it, and must not look into the next one.
        lasts = np.maximum(stops[:, None] - 1 - np.arange(step), first_tokens[:, None])
        kept = highest[lasts]
        np.maximum(highest[:-step], highest[step:], out=highest[:-step])
        highest[lasts] = kept
        seen += step
    return highest


def _whole_words(context: str, start: int, end: int) -> tuple[int, int]:
    """Fit a span to whole words. A token may be part of a word, or include the space before it."""
    start = end - len(context[start:end].lstrip())
    end = start + len(context[start:end].rstrip())
    while _is_inside_a_word(context, start):
        start -= 1
    while _is_inside_a_word(context, end):
        end += 1
    return start, end


def _is_inside_a_word(context: str, index: int) -> bool:
    """Count only digits and cased letters: scripts with no case often have no spaces either."""
    if is_inside_a_character(context, index):
        return True
    pair = base_before(context, index) + context[index : index + 1]
    return len(pair) == 2 and (pair.isdecimal() or all(each.islower() or each.isupper() for each in pair))
