"""Scores the saved model, the very one that is served, on the test split."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.cache.atomic import write_json
from trainshed.engines.batches import in_batches
from trainshed.engines.torch.devices import activate
from trainshed.errors import RunError
from trainshed.events import Metrics, Note, Progress, emit, warn
from trainshed.formatting import write_table
from trainshed.problems.interface import EvaluationSet, ExampleScores
from trainshed.problems.qa.metrics import AnswerScores, best_threshold, mark_answers
from trainshed.problems.qa.prepared import PreparedSplit
from trainshed.problems.qa.settings import Evaluate
from trainshed.problems.registered import RegisteredModel, Rows, cached_outputs
from trainshed.records import REPORT, SERVED, SPLITS, Dataset, Devices, Model, Scores, Split
from trainshed.serving.qa import Predictor, Spans, best_spans, log_sums

TOKENS_AT_ONCE = 2**16

MOST_MISTAKES = 50
LONGEST_PASSAGE_SHOWN = 2000
FEWEST_TO_CHOOSE_ON = 20
NOTABLE_SHARE = 0.02

QUESTIONS_AT_ONCE = 256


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

    def marks(self, threshold: float | None) -> AnswerScores:
        return self._score([text for text, *_ in self.answers(threshold)])

    def marks_for_silence(self) -> AnswerScores:
        return self._score([""] * len(self.is_answerable))

    def _score(self, given: list[str]) -> AnswerScores:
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


def _means(prefix: str, marks: AnswerScores) -> dict[str, float]:
    exact_match, f1 = marks.mean(axis=0).tolist()
    return {f"{prefix}_exact_match": exact_match, f"{prefix}_f1": f1}


def evaluate(model: Model, dataset: Dataset, devices: Devices, out: Path, settings: Evaluate) -> Scores:
    predictor = Predictor(
        model.folder / SERVED, settings.max_answer_tokens, device=str(activate(devices).device)
    )
    val = Reading(predictor, dataset, "val") if dataset.sizes["val"] else None
    threshold = _threshold(dataset, val, settings.no_answer_threshold)
    if val:
        emit(Metrics({f"kept_{name}": value for name, value in val.metrics(threshold).items()}))

    test = Reading(predictor, dataset, "test")
    metrics = {**test.metrics(threshold), "test_loss": test.loss, **test.baseline()}
    emit(Metrics(metrics))
    _write_report(test, threshold, out / REPORT)
    if (cut_short := np.mean(test.answer_tokens > settings.max_answer_tokens)) > NOTABLE_SHARE:
        warn(
            f"{cut_short:.0%} of the test answers are longer than evaluate.max_answer_tokens="
            f"{settings.max_answer_tokens}, so the model cannot give them whole. "
            f"The longest has {test.answer_tokens.max()} tokens."
        )
    beats_baseline = metrics["test_f1"] > metrics["baseline_f1"]
    if not beats_baseline:
        warn(
            f"The model does not beat the baseline: its test F1 is {metrics['test_f1']:.1f}, "
            f"and one can get {metrics['baseline_f1']:.1f} without reading the questions."
        )
    serving = {"max_answer_tokens": settings.max_answer_tokens, "no_answer_threshold": threshold}
    return Scores(metrics=metrics, beats_baseline=beats_baseline, serving=serving)


def _threshold(dataset: Dataset, val: Reading | None, given: float | None) -> float | None:
    if all(PreparedSplit(dataset.folder, split).index()["all_answered"] for split in SPLITS):
        if given is not None:
            warn("evaluate.no_answer_threshold is not read, since every question has an answer.")
        return None
    if given is not None:
        threshold = given
    elif val and np.bincount(val.is_answerable, minlength=2).min() >= FEWEST_TO_CHOOSE_ON:
        threshold = best_threshold(val.spans.doubts, val.marks(None), val.marks_for_silence())
        emit(Note("the threshold for giving no answer is chosen on the validation split"))
    else:
        warn(
            "Some questions have no answer, but the model will never decline one: choosing when takes "
            f"{FEWEST_TO_CHOOSE_ON} validation questions with an answer and as many without. "
            "Add some, raise data.val_share, or set evaluate.no_answer_threshold."
        )
        return None
    emit(Metrics({"no_answer_threshold": threshold}))
    return threshold


def _write_report(test: Reading, threshold: float | None, report: Path) -> None:
    texts, answers, f1 = test.texts, test.answers(threshold), test.marks(threshold)[:, 1]
    write_json(
        report / "predictions.json",
        {name: text for name, (text, *_) in zip(texts["ids"], answers, strict=True)},
    )
    if threshold is not None:
        doubts = np.nan_to_num(test.spans.doubts).tolist()
        write_json(report / "null_odds.json", dict(zip(texts["ids"], doubts, strict=True)))
    # The furthest from right, and among those the most confident.
    wrong = sorted(np.flatnonzero(f1 < 100), key=lambda row: (f1[row], -answers[row][1]))
    rows = [
        {
            "id": texts["ids"][row],
            "question": texts["questions"][row],
            "right": " | ".join(dict.fromkeys(texts["answers"][row])),
            "predicted": answers[row][0],
            "score": round(answers[row][1], 4),
            "f1": round(f1[row], 1),
            "context": texts["contexts"][row][:LONGEST_PASSAGE_SHOWN],
        }
        for row in wrong[:MOST_MISTAKES]
    ]
    if rows:
        write_table(report, "mistakes", rows)


def evaluation_set(files: object, data: object, dataset: Dataset, devices: Devices) -> EvaluationSet:
    device = str(activate(devices).device).replace("mps", "cpu")  # A champion of 0.1.0 raises on mps.
    test = PreparedSplit(dataset.folder, "test")
    texts, digests = test.texts(), test.index()["digests"]
    asked = pd.DataFrame({"question": texts["questions"], "context": texts["contexts"]}, dtype=object)

    def answer(model: RegisteredModel, rows: Rows) -> NDArray[np.str_]:
        predictor, given = model.load(device=device), list[str]()
        predictor.max_passage_chars = math.inf  # These have passed today's limit, and its own may be lower.
        for some in in_batches(rows, QUESTIONS_AT_ONCE):
            given += predictor.predict(asked.iloc[some])["answer"].tolist()
            emit(Progress(f"scoring version {model.folder.name}", len(given), len(rows)))
        return np.array(given)

    def mark(model: RegisteredModel, rows: Rows) -> ExampleScores:
        given = cached_outputs(model, digests, rows, lambda some: answer(model, some))
        right, passages = ([texts[name][row] for row in rows] for name in ("answers", "contexts"))
        exact_match, f1 = mark_answers(given.tolist(), right, passages).T
        marks = {"test_exact_match": exact_match, "test_f1": f1}
        return ExampleScores(lambda metric, counts: float(np.average(marks[metric], weights=counts)))

    return EvaluationSet.of(dataset, mark)
