"""Evaluates a jet tagger: its test scores and report, the gate's scoring, and the label audit.

Each uses the exported model, the very one that is served.
"""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.data.prepared import reader_settings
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
    TaggerResults,
    predict_jets,
    roc_curves,
    roc_metrics,
    score_jets,
)
from trainshed.problems.jets.prepared import Jets, raw_test_file
from trainshed.problems.registered import RegisteredModel, Rows, cached_outputs
from trainshed.records import REPORT, SERVED, Dataset, Devices, Model, Scores
from trainshed.serving.jets import Predictor

MAX_CURVES = 10


def evaluate(model: Model, dataset: Dataset, devices: Devices, out: Path) -> Scores:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    results = score_jets(Jets(dataset, "test"), Predictor(model.folder / SERVED).log_probabilities)
    write_report(results.predictions, model, dataset, out / REPORT)
    _plot_roc(results, dataset.class_titles, out / REPORT / "roc.png")
    scores = results.scores("test")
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


def evaluation_set(files: object, data: object, dataset: Dataset, devices: Devices) -> EvaluationSet:
    """Return the test set for the gate. Each model makes its own features from the raw particles."""
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    test = Jets(dataset, "test")
    particles = np.asarray(np.memmap(raw_test_file(dataset.folder), np.float32, "r"))
    jets = np.split(particles.reshape(-1, reader_settings(dataset)["columns"]), test.counts.cumsum()[:-1])

    def compute_metric(predictions: Predictions, metric: str, counts: Counts) -> float:
        weights = predictions.weights * counts  # type: ignore[operator]
        if np.count_nonzero(np.bincount(predictions.labels, weights)) < 2:
            return math.nan
        metrics = predictions.scores("test", counts).metrics
        if metric in metrics:
            return metrics[metric]
        curves = roc_curves(predictions.log_probabilities, predictions.labels, weights, len(dataset.classes))
        return roc_metrics("test", curves)[metric]

    def as_list(rows: Rows) -> list[NDArray[np.float32]]:
        return [jets[row] for row in rows]

    def score_model(model: RegisteredModel, rows: Rows) -> ExampleScores:
        outputs = cached_outputs(
            model, test.digests, rows, lambda missing: predict_rows(model, missing, as_list, BATCH_SIZE)
        )
        predictions = Predictions(test.labels[rows], outputs, test.weights[rows])
        return score_examples(model.metadata["classes"], predictions, dataset.classes, compute_metric)

    return EvaluationSet.of(dataset, score_model)


def audit(model: Path, dataset: Dataset, features: None, sheet: Path) -> Audit:
    log_probabilities = RegisteredModel(model).load().log_probabilities
    return audit_labels(dataset, lambda split: predict_jets(Jets(dataset, split), log_probabilities))[0]


def _plot_roc(results: TaggerResults, titles: list[str], path: Path) -> None:
    with saving_figure(path, 11, 4.8) as figure:
        roc, rejection = figure.subplots(1, 2)
        for colour, signal in enumerate(list(results.model_rocs)[:MAX_CURVES]):
            curves = {"model": (results.model_rocs, "-"), "counting particles": (results.baseline_rocs, "--")}
            for name, (by_signal, linestyle) in curves.items():
                curve, style = by_signal[signal], {"color": f"C{colour}", "linestyle": linestyle}
                label = f"signal {shorten(titles[signal])}: {name}, AUC {curve.auc:.3f}"
                roc.plot(curve.fpr, curve.tpr, label=label, **style)
                passes = curve.fpr > 0
                rejection.plot(curve.tpr[passes], 1 / curve.fpr[passes], **style)
        roc.plot([0, 1], [0, 1], ":", color="grey", label="the commonest class, AUC 0.500")
        roc.set(xlabel="background efficiency", ylabel="signal efficiency", title="ROC on the test jets")
        roc.legend(loc="lower right", fontsize=8)
        rejection.axvline(SIGNAL_EFFICIENCY, color="grey", linestyle=":")
        rejection.set(xlabel="signal efficiency", title="Background rejection", yscale="log", xlim=(0, 1))
        for axes in (roc, rejection):
            axes.grid(alpha=0.3)
