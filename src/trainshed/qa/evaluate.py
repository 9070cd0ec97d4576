"""Scores the saved model, the very one that is served, on the test split."""

from pathlib import Path

import numpy as np

from trainshed.artifacts import write_table
from trainshed.engines.pytorch.devices import activate
from trainshed.events import Caution, Metrics, Note, emit
from trainshed.qa.arrays import PreparedSplit
from trainshed.qa.metrics import best_threshold
from trainshed.qa.scores import Reading
from trainshed.qa.settings import Evaluate
from trainshed.qa.standalone.predictor import Predictor
from trainshed.records import REPORT, SERVED, SPLITS, Dataset, Devices, Model, Scores
from trainshed.store.atomic import write_json

MOST_MISTAKES = 50
LONGEST_PASSAGE_SHOWN = 2000
FEWEST_TO_CHOOSE_ON = 20
NOTABLE_SHARE = 0.02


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
        emit(
            Caution(
                f"{cut_short:.0%} of the test answers are longer than evaluate.max_answer_tokens="
                f"{settings.max_answer_tokens}, so the model cannot give them whole. "
                f"The longest has {test.answer_tokens.max()} tokens."
            )
        )
    beats_baseline = metrics["test_f1"] > metrics["baseline_f1"]
    if not beats_baseline:
        emit(
            Caution(
                f"The model does not beat the baseline: its test F1 is {metrics['test_f1']:.1f}, "
                f"and one can get {metrics['baseline_f1']:.1f} without reading the questions."
            )
        )
    serving = {"max_answer_tokens": settings.max_answer_tokens, "no_answer_threshold": threshold}
    return Scores(metrics=metrics, beats_baseline=beats_baseline, serving=serving)


def _threshold(dataset: Dataset, val: Reading | None, given: float | None) -> float | None:
    if all(PreparedSplit(dataset.folder, split).index()["all_answered"] for split in SPLITS):
        if given is not None:
            emit(Caution("evaluate.no_answer_threshold is not read, since every question has an answer."))
        return None
    if given is not None:
        threshold = given
    elif val and np.bincount(val.is_answerable, minlength=2).min() >= FEWEST_TO_CHOOSE_ON:
        threshold = best_threshold(val.spans.doubts, val.marks(None), val.marks_for_silence())
        emit(Note("the threshold for giving no answer is chosen on the validation split"))
    else:
        emit(
            Caution(
                "Some questions have no answer, but the model will never decline one: choosing when takes "
                f"{FEWEST_TO_CHOOSE_ON} validation questions with an answer and as many without. "
                "Add some, raise data.val_share, or set evaluate.no_answer_threshold."
            )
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
