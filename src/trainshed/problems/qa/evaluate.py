"""Evaluates a question-answering model: its test scores and report, and the gate's scoring.

Both use the saved model, the very one that is served.
"""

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
from trainshed.problems.qa.metrics import AnswerScores, best_threshold, score_answers
from trainshed.problems.qa.prepared import PreparedSplit
from trainshed.problems.qa.settings import Evaluate
from trainshed.problems.registered import RegisteredModel, Rows, cached_outputs
from trainshed.records import REPORT, SERVED, SPLITS, Dataset, Devices, Model, Scores, Split
from trainshed.serving.qa import Predictor, Spans, best_spans, log_sum_exp

CHUNK_TOKENS = 2**16
BATCH_SIZE = 256
MAX_MISTAKES_SHOWN = 50
MAX_SHOWN_PASSAGE_CHARS = 2000
MIN_THRESHOLD_QUESTIONS = 20
MAX_TRUNCATED_FRACTION = 0.02  # If more of the answers are too long to give whole, the run warns.


class SplitPredictions:
    """A model's best spans on one split, which can be scored at any no-answer threshold."""

    def __init__(self, predictor: Predictor, dataset: Dataset, split: Split) -> None:
        self.split = split
        prepared = PreparedSplit(dataset.folder, split)
        windows, self.texts = prepared.windows, prepared.texts()
        spans, losses, done = [], [], 0
        for chunk, labels in prepared.chunks(CHUNK_TOKENS):
            logits = predictor.logits(chunk)
            if not np.isfinite(logits).all():
                raise RunError("The model's outputs are not finite numbers. Lower train.lr.")
            spans.append(best_spans(chunk, logits, predictor.max_answer_tokens))
            for side, targets in zip(logits, labels.T, strict=True):
                losses.append(log_sum_exp(side, chunk) - side[chunk.first_tokens + targets])
            done += len(chunk.ids)
            emit(Progress(f"scoring {split}", done, len(windows.ids)))
        self.spans = Spans.concatenate(spans)
        self.is_answerable = np.array([bool(answers) for answers in self.texts["answers"]])
        self.answer_tokens = np.maximum.reduceat(np.diff(prepared.labels)[:, 0] + 1, windows.first_windows)
        self.loss = float(np.mean(np.concatenate(losses), dtype=np.float64))

    def answers(self, threshold: float | None) -> list[tuple[str, float, int, int]]:
        return self.spans.answers(self.texts["contexts"], threshold)

    def scores(self, threshold: float | None) -> AnswerScores:
        return self._score([text for text, *_ in self.answers(threshold)])

    def no_answer_scores(self) -> AnswerScores:
        return self._score([""] * len(self.is_answerable))

    def _score(self, predicted: list[str]) -> AnswerScores:
        return score_answers(predicted, self.texts["answers"], self.texts["contexts"])

    def metrics(self, threshold: float | None) -> dict[str, float]:
        scores = self.scores(threshold)
        metrics = _means(self.split, scores)
        if self.is_answerable.any() and not self.is_answerable.all():
            metrics |= _means(f"{self.split}_answerable", scores[self.is_answerable])
            metrics[f"{self.split}_unanswerable_exact_match"] = float(scores[~self.is_answerable, 0].mean())
        return metrics

    def baseline(self) -> dict[str, float]:
        """Score the better of two answers that ignore the question: the whole passage, and none."""
        either = self._score(self.texts["contexts"]), self.no_answer_scores()
        return _means("baseline", max(either, key=lambda scores: scores[:, 1].mean()))


def evaluate(model: Model, dataset: Dataset, devices: Devices, out: Path, settings: Evaluate) -> Scores:
    device = str(activate(devices).device)
    predictor = Predictor(model.folder / SERVED, settings.max_answer_tokens, device=device)
    val = SplitPredictions(predictor, dataset, "val") if dataset.sizes["val"] else None
    threshold = _choose_threshold(dataset, val, settings.no_answer_threshold)
    if val:
        emit(Metrics({f"kept_{name}": value for name, value in val.metrics(threshold).items()}))

    test = SplitPredictions(predictor, dataset, "test")
    metrics = {**test.metrics(threshold), "test_loss": test.loss, **test.baseline()}
    emit(Metrics(metrics))
    _write_report(test, threshold, out / REPORT)
    if (truncated := np.mean(test.answer_tokens > settings.max_answer_tokens)) > MAX_TRUNCATED_FRACTION:
        warn(
            f"{truncated:.0%} of the test answers are longer than evaluate.max_answer_tokens="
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


def evaluation_set(files: object, data: object, dataset: Dataset, devices: Devices) -> EvaluationSet:
    """Return the test set for the gate. Each model tokenises the raw text itself."""
    device = str(activate(devices).device).replace("mps", "cpu")  # A champion of 0.1.0 raises on mps.
    test = PreparedSplit(dataset.folder, "test")
    texts, digests = test.texts(), test.index()["digests"]
    inputs = pd.DataFrame({"question": texts["questions"], "context": texts["contexts"]}, dtype=object)

    def predict_answers(model: RegisteredModel, rows: Rows) -> NDArray[np.str_]:
        predictor, predicted = model.load(device=device), list[str]()
        predictor.max_passage_chars = math.inf  # These have passed today's limit, and its own may be lower.
        for batch in in_batches(rows, BATCH_SIZE):
            predicted += predictor.predict(inputs.iloc[batch])["answer"].tolist()
            emit(Progress(f"scoring version {model.folder.name}", len(predicted), len(rows)))
        return np.array(predicted)

    def score_model(model: RegisteredModel, rows: Rows) -> ExampleScores:
        predicted = cached_outputs(model, digests, rows, lambda missing: predict_answers(model, missing))
        references, passages = ([texts[name][row] for row in rows] for name in ("answers", "contexts"))
        exact_match, f1 = score_answers(predicted.tolist(), references, passages).T
        scores = {"test_exact_match": exact_match, "test_f1": f1}
        return ExampleScores(lambda metric, counts: float(np.average(scores[metric], weights=counts)))

    return EvaluationSet.of(dataset, score_model)


def _means(prefix: str, scores: AnswerScores) -> dict[str, float]:
    exact_match, f1 = scores.mean(axis=0).tolist()
    return {f"{prefix}_exact_match": exact_match, f"{prefix}_f1": f1}


def _choose_threshold(dataset: Dataset, val: SplitPredictions | None, given: float | None) -> float | None:
    """Return the no-answer threshold: the given one, else the best on validation. None always answers."""
    if all(PreparedSplit(dataset.folder, split).index()["all_answered"] for split in SPLITS):
        if given is not None:
            warn("evaluate.no_answer_threshold is not read, since every question has an answer.")
        return None
    if given is not None:
        threshold = given
    elif val and np.bincount(val.is_answerable, minlength=2).min() >= MIN_THRESHOLD_QUESTIONS:
        threshold = best_threshold(val.spans.null_odds, val.scores(None), val.no_answer_scores())
        emit(Note("the threshold for giving no answer is chosen on the validation split"))
    else:
        warn(
            "Some questions have no answer, but the model will never decline one: choosing when takes "
            f"{MIN_THRESHOLD_QUESTIONS} validation questions with an answer and as many without. "
            "Add some, raise data.val_share, or set evaluate.no_answer_threshold."
        )
        return None
    emit(Metrics({"no_answer_threshold": threshold}))
    return threshold


def _write_report(test: SplitPredictions, threshold: float | None, report: Path) -> None:
    texts, answers, f1 = test.texts, test.answers(threshold), test.scores(threshold)[:, 1]
    predictions = {name: text for name, (text, *_) in zip(texts["ids"], answers, strict=True)}
    write_json(report / "predictions.json", predictions)
    if threshold is not None:
        null_odds = np.nan_to_num(test.spans.null_odds).tolist()
        write_json(report / "null_odds.json", dict(zip(texts["ids"], null_odds, strict=True)))
    # The lowest F1 comes first, and among equals the most confident.
    wrong = sorted(np.flatnonzero(f1 < 100), key=lambda row: (f1[row], -answers[row][1]))
    rows = [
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
    if rows:
        write_table(report, "mistakes", rows)
