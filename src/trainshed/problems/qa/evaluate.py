"""Scores a question-answering model on raw text, and chooses when it gives no answer."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trainshed.cache.atomic import write_json
from trainshed.engines.batches import Rows, in_batches
from trainshed.errors import RunError
from trainshed.events import Metrics, Note, Progress, emit, warn
from trainshed.formatting import write_table
from trainshed.problems import scorer
from trainshed.problems.qa.metrics import AnswerScores, best_threshold, score_answers
from trainshed.problems.qa.prepared import PreparedSplit
from trainshed.problems.scorer import Outputs, Scoring, Servable
from trainshed.records import SPLITS
from trainshed.serving.qa import Answer, Spans, log_sum_exp

MAX_MISTAKES_SHOWN = 50
MAX_SHOWN_PASSAGE_CHARS = 2000
MIN_THRESHOLD_QUESTIONS = 20
MAX_TRUNCATED_FRACTION = 0.02  # If more of the answers are too long to give whole, the run warns.


class Scorer(scorer.Scorer):
    """Its outputs are the answers' texts."""

    batch_size = 256
    baseline_name = "not reading the questions"

    def __init__(self, scoring: Scoring) -> None:
        super().__init__(scoring)
        self.prepared = PreparedSplit(self.dataset.folder, self.split)
        self.texts = self.prepared.texts()
        self.is_answerable = np.array([bool(answers) for answers in self.texts["answers"]])
        # What lies behind a new model's answers, for its loss, its threshold and its report.
        self._answers: list[Answer] = []
        self._spans: list[Spans] = []
        self._losses: list[np.ndarray] = []

    def inputs(self, rows: Rows) -> pd.DataFrame:
        columns = {name: [self.texts[f"{name}s"][row] for row in rows] for name in ("question", "context")}
        return pd.DataFrame(columns, dtype=object)

    def targets(self, rows: Rows) -> list[tuple[list[str], str]]:
        return [(self.texts["answers"][row], self.texts["contexts"][row]) for row in rows]

    def predict(self, predictor: Any, rows: Rows) -> Outputs:
        if self.scoring.settings is None:  # The gate, whose champion may cut other windows than today's.
            # These passages have passed today's limit, and the model's own may be lower.
            getattr(predictor, "function", predictor).max_passage_chars = math.inf
            return np.array(predictor.predict(self.inputs(rows))["answer"].tolist())
        if len(self._answers) <= rows[-1]:
            self._answer(predictor, np.unique(rows[rows >= len(self._answers)]))
        if self.split == "val":  # `calibrate` may have answered them before there was a threshold.
            return np.array([text for text, *_ in self._answers_at(predictor.no_answer_threshold, rows)])
        return np.array([self._answers[row][0] for row in rows])

    def baseline(self) -> dict[str, float]:
        """Score the better of two answers that ignore the question: the whole passage, and none."""
        either = self._score(self.texts["contexts"]), self._no_answer_scores
        return _means("", max(either, key=lambda scores: scores[:, 1].mean()))

    def calibrate(self, model: Servable) -> dict[str, Any]:
        serving = {"max_answer_tokens": self.scoring.settings.max_answer_tokens}
        return serving | {"no_answer_threshold": self._choose_threshold(model)}

    def more_metrics(self, model: Servable, outputs: Outputs) -> dict[str, float]:
        split, answerable = self.split, self.is_answerable
        metrics = {f"{split}_loss": float(np.mean(np.concatenate(self._losses), dtype=np.float64))}
        if answerable.any() and not answerable.all():
            scores = self._score(outputs.tolist())
            metrics |= _means(f"{split}_answerable_", scores[answerable])
            metrics[f"{split}_unanswerable_exact_match"] = float(scores[~answerable, 0].mean())
        return metrics

    def report(self, model: Servable, outputs: Outputs, folder: Path) -> None:
        texts, answers, f1 = self.texts, self._answers, self._score(outputs.tolist())[:, 1]
        write_json(folder / "predictions.json", dict(zip(texts["ids"], outputs.tolist(), strict=True)))
        if model.load().no_answer_threshold is not None:
            null_odds = np.nan_to_num(Spans.concatenate(self._spans).null_odds).tolist()
            write_json(folder / "null_odds.json", dict(zip(texts["ids"], null_odds, strict=True)))
        # The lowest F1 comes first, and among equals the most confident.
        wrong = sorted(np.flatnonzero(f1 < 100), key=lambda row: (f1[row], -answers[row][1]))
        mistakes = [
            {
                "id": texts["ids"][row],
                "question": texts["questions"][row],
                "right": " | ".join(dict.fromkeys(texts["answers"][row])),
                "predicted": answers[row][0],
                "score": round(answers[row][1], 4),
                "f1": round(f1[row], 1),
                "context": texts["contexts"][row][:MAX_SHOWN_PASSAGE_CHARS],
            }
            for row in wrong[:MAX_MISTAKES_SHOWN]
        ]
        if mistakes:
            write_table(folder, "mistakes", mistakes)
        self._warn_of_long_answers()

    def _answer(self, predictor: Any, rows: Rows) -> None:
        """Answer the next rows, and keep their spans and their windows' losses."""
        predictor.function.max_passage_chars = math.inf
        predictor.function.max_answer_tokens = self.scoring.settings.max_answer_tokens
        first = self.prepared.windows.first_windows[rows[0]]
        for answers, spans, windows, logits in predictor.answer_in_chunks(self.inputs(rows)):
            if not np.isfinite(logits).all():
                raise RunError("The model's outputs are not finite numbers. Lower train.lr.")
            labels = self.prepared.labels[first : (first := first + len(windows.lengths))]
            for side, targets in zip(logits, labels.T, strict=True):
                self._losses.append(log_sum_exp(side, windows) - side[windows.first_tokens + targets])
            self._answers += answers
            self._spans.append(spans)

    def _answers_at(self, threshold: float | None, rows: Rows) -> list[Answer]:
        spans = Spans(*(values[rows] for values in vars(Spans.concatenate(self._spans)).values()))
        return spans.answers([self.texts["contexts"][row] for row in rows], threshold)

    @cached_property
    def _no_answer_scores(self) -> AnswerScores:
        return self._score([""] * len(self.is_answerable))

    def _score(self, predicted: list[str]) -> AnswerScores:
        return score_answers(predicted, self.texts["answers"], self.texts["contexts"])

    def _choose_threshold(self, model: Servable) -> float | None:
        """Return the no-answer threshold: the given one, else the best on validation. None always answers."""
        threshold: float | None = self.scoring.settings.no_answer_threshold
        if all(PreparedSplit(self.dataset.folder, split).index()["all_answered"] for split in SPLITS):
            if threshold is not None:
                warn("evaluate.no_answer_threshold is not read, since every question has an answer.")
            return None
        if threshold is None:
            if min(self.is_answerable.sum(), np.sum(self.is_answerable == 0)) < MIN_THRESHOLD_QUESTIONS:
                warn(
                    "Some questions have no answer, but the model will never decline one: choosing when "
                    f"takes {MIN_THRESHOLD_QUESTIONS} validation questions with an answer and as many "
                    "without. Add some, raise data.val_share, or set evaluate.no_answer_threshold."
                )
                return None
            for rows in in_batches(np.arange(len(self.examples)), self.batch_size):
                self._answer(model.load(), rows)
                emit(Progress("scoring val", len(self._answers), len(self.examples)))
            answering = self._score([text for text, *_ in self._answers])
            threshold = best_threshold(
                Spans.concatenate(self._spans).null_odds, answering, self._no_answer_scores
            )
            emit(Note("the threshold for giving no answer is chosen on the validation split"))
        emit(Metrics({"no_answer_threshold": threshold}))
        return threshold

    def _warn_of_long_answers(self) -> None:
        limit, windows = self.scoring.settings.max_answer_tokens, self.prepared.windows
        tokens = np.maximum.reduceat(np.diff(self.prepared.labels)[:, 0] + 1, windows.first_windows)
        if (truncated := np.mean(tokens > limit)) > MAX_TRUNCATED_FRACTION:
            warn(
                f"{truncated:.0%} of the test answers are longer than evaluate.max_answer_tokens={limit}, "
                f"so the model cannot give them whole. The longest has {tokens.max()} tokens."
            )


def _means(prefix: str, scores: AnswerScores) -> dict[str, float]:
    exact_match, f1 = scores.mean(axis=0).tolist()
    return {f"{prefix}exact_match": exact_match, f"{prefix}f1": f1}
