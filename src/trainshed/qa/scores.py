"""A model's answers to one split, and their scores beside the trivial baseline."""

import numpy as np

from trainshed.errors import RunError
from trainshed.events import Progress, emit
from trainshed.qa.arrays import PreparedSplit
from trainshed.qa.metrics import Marks, mark_answers
from trainshed.qa.standalone.predictor import Predictor
from trainshed.qa.standalone.spans import Spans, best_spans, log_sums
from trainshed.records import Dataset, Split

TOKENS_AT_ONCE = 2**16


class Reading:
    def __init__(self, predictor: Predictor, dataset: Dataset, split: Split) -> None:
        self.split = split
        prepared = PreparedSplit(dataset.folder, split)
        windows, self.texts = prepared.windows, prepared.texts()
        spans, losses, done = [], [], 0
        for some, labels in prepared.parts(TOKENS_AT_ONCE):
            logits = predictor.logits(some)
            if not np.isfinite(logits).all():
                raise RunError("The model's outputs are not finite numbers. Lower train.lr.")
            spans.append(best_spans(some, logits, predictor.max_answer_tokens))
            for side, right in zip(logits, labels.T, strict=True):
                losses.append(log_sums(side, some) - side[some.begins + right])
            emit(Progress(f"scoring {split}", done := done + len(some.ids), len(windows.ids)))
        self.spans = Spans.joined(spans)
        self.is_answerable = np.array([bool(answers) for answers in self.texts["answers"]])
        self.answer_tokens = np.maximum.reduceat(np.diff(prepared.labels)[:, 0] + 1, windows.firsts)
        self.loss = float(np.mean(np.concatenate(losses), dtype=np.float64))

    def answers(self, threshold: float | None) -> list[tuple[str, float, int, int]]:
        return self.spans.answers(self.texts["contexts"], threshold)

    def marks(self, threshold: float | None) -> Marks:
        return self._score([text for text, *_ in self.answers(threshold)])

    def marks_for_silence(self) -> Marks:
        return self._score([""] * len(self.is_answerable))

    def _score(self, given: list[str]) -> Marks:
        return mark_answers(given, self.texts["answers"], self.texts["contexts"])

    def metrics(self, threshold: float | None) -> dict[str, float]:
        marks = self.marks(threshold)
        metrics = _means(self.split, marks)
        if self.is_answerable.any() and not self.is_answerable.all():
            metrics |= _means(f"{self.split}_answerable", marks[self.is_answerable])
            metrics[f"{self.split}_unanswerable_exact_match"] = float(marks[~self.is_answerable, 0].mean())
        return metrics

    def baseline(self) -> dict[str, float]:
        """The better of two that never read the question: the whole passage, and no answer."""
        either = self._score(self.texts["contexts"]), self.marks_for_silence()
        return _means("baseline", max(either, key=lambda marks: marks[:, 1].mean()))


def _means(prefix: str, marks: Marks) -> dict[str, float]:
    exact_match, f1 = marks.mean(axis=0).tolist()
    return {f"{prefix}_exact_match": exact_match, f"{prefix}_f1": f1}
