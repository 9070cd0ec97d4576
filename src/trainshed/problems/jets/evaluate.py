"""Scores the exported model, the very one that is served, on the test split."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.data.prepared import reader_settings
from trainshed.engines.batches import in_batches
from trainshed.engines.keras.devices import activate
from trainshed.events import Metrics, emit, warn
from trainshed.plotting import saving_figure, shorten
from trainshed.problems.classification.audit import audit_labels
from trainshed.problems.classification.metrics import Predictions
from trainshed.problems.classification.report import write_report
from trainshed.problems.classification.scoring import predict_rows, score_examples
from trainshed.problems.interface import Audit, Counts, EvaluationSet, ExampleScores
from trainshed.problems.jets.metrics import (
    BATCH_SIZE,
    SIGNAL_EFFICIENCY,
    Tagging,
    curve_scores,
    curves_of,
    score_jets,
)
from trainshed.problems.jets.prepared import Jets, raw_test_file
from trainshed.problems.registered import RegisteredModel, Rows, cached_outputs
from trainshed.records import REPORT, SERVED, Dataset, Devices, Model, Scores, Split
from trainshed.serving.jets import Predictor

MOST_CURVES = 10


def evaluate(model: Model, dataset: Dataset, devices: Devices, out: Path) -> Scores:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    tagging = score_jets(Jets(dataset, "test"), Predictor(model.folder / SERVED).log_probabilities)
    write_report(tagging.answers, model, dataset, out / REPORT)
    _plot_roc(tagging, dataset.class_titles, out / REPORT / "roc.png")
    scores = tagging.scores("test")
    metrics = scores.metrics
    emit(Metrics(metrics))
    if not scores.beats_baseline:
        warn(
            f"The model does not beat the baseline: its test AUC is {metrics['test_auc']:.3f}, "
            f"and counting particles gets {metrics['baseline_auc']:.3f}."
        )
    elif metrics["test_accuracy"] <= metrics["baseline_accuracy"]:
        warn(
            "The model ranks jets better than counting particles does, but its labels are right no more "
            f"often than the commonest class ({metrics['baseline_accuracy']:.1%}). "
            "Choose your own threshold on its probabilities."
        )
    return scores


def _plot_roc(tagging: Tagging, titles: list[str], path: Path) -> None:
    with saving_figure(path, 11, 4.8) as figure:
        plain, rejection = figure.subplots(1, 2)
        for colour, signal in enumerate(list(tagging.by_model)[:MOST_CURVES]):
            curves = {"model": (tagging.by_model, "-"), "counting particles": (tagging.by_count, "--")}
            for name, (by_signal, style) in curves.items():
                curve, look = by_signal[signal], {"color": f"C{colour}", "linestyle": style}
                label = f"signal {shorten(titles[signal])}: {name}, AUC {curve.auc:.3f}"
                plain.plot(curve.background_kept, curve.signal_kept, label=label, **look)
                some = curve.background_kept > 0
                rejection.plot(curve.signal_kept[some], 1 / curve.background_kept[some], **look)
        plain.plot([0, 1], [0, 1], ":", color="grey", label="the commonest class, AUC 0.500")
        plain.set(xlabel="background efficiency", ylabel="signal efficiency", title="ROC on the test jets")
        plain.legend(loc="lower right", fontsize=8)
        rejection.axvline(SIGNAL_EFFICIENCY, color="grey", linestyle=":")
        rejection.set(xlabel="signal efficiency", title="Background rejection", yscale="log", xlim=(0, 1))
        for axes in (plain, rejection):
            axes.grid(alpha=0.3)


def evaluation_set(files: object, data: object, dataset: Dataset, devices: Devices) -> EvaluationSet:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    test = Jets(dataset, "test")
    particles = np.asarray(np.memmap(raw_test_file(dataset.folder), np.float32, "r"))
    jets = np.split(particles.reshape(-1, reader_settings(dataset)["columns"]), test.counts.cumsum()[:-1])

    def score(answers: Predictions, metric: str, counts: Counts) -> float:
        weights = answers.weights * counts  # type: ignore[operator]
        if np.count_nonzero(np.bincount(answers.labels, weights)) < 2:
            return math.nan
        plain = answers.scores("test", counts).metrics
        if metric in plain:
            return plain[metric]
        curves = curves_of(answers.log_probabilities, answers.labels, weights, len(dataset.classes))
        return curve_scores("test", curves)[metric]

    def as_list(rows: Rows) -> list[NDArray[np.float32]]:
        return [jets[row] for row in rows]

    def mark(model: RegisteredModel, rows: Rows) -> ExampleScores:
        outputs = cached_outputs(
            model, test.digests, rows, lambda some: predict_rows(model, some, as_list, BATCH_SIZE)
        )
        answers = Predictions(test.labels[rows], outputs, test.weights[rows])
        return score_examples(model.metadata["classes"], answers, dataset.classes, score)

    return EvaluationSet.of(dataset, mark)


def audit(model: Path, dataset: Dataset, features: None, sheet: Path) -> Audit:
    predictor = RegisteredModel(model).load()

    def predict(split: Split) -> np.ndarray:
        jets = Jets(dataset, split)
        batches = in_batches(np.arange(len(jets.labels)), BATCH_SIZE)
        return np.concatenate([predictor.log_probabilities(*jets.take(rows)) for rows in batches])

    return audit_labels(dataset, predict)[0]
