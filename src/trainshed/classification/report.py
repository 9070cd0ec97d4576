"""Scores a classifier's answers and writes the report that every classifier gets."""

from pathlib import Path

from trainshed.artifacts import write_table
from trainshed.classification.metrics import Answers
from trainshed.classification.plots import plot_confusion, plot_curves
from trainshed.events import Caution, Metrics, emit
from trainshed.records import Dataset, Model, Scores


def score_answers(answers: Answers, model: Model, dataset: Dataset, report: Path) -> Scores:
    write_table(report, "per_class", answers.per_class(dataset.class_titles))
    plot_confusion(answers.confusion, dataset.class_titles, report / "confusion_matrix.png")
    if model.curves:
        plot_curves(model.curves, model.kept_epoch, report / "curves.png")

    metrics = answers.metrics()
    emit(Metrics(metrics))
    accuracy, baseline = metrics["test_accuracy"], metrics["baseline_accuracy"]
    if accuracy <= baseline:
        emit(
            Caution(
                f"The model does not beat the baseline: it gets {accuracy:.1%} of the test examples right, "
                f"and always answering the commonest class gets {baseline:.1%}."
            )
        )
    return Scores(metrics=metrics, beats_baseline=accuracy > baseline)
