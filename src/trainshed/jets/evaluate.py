"""Scores the exported model, the very one that is served, on the test split."""

from pathlib import Path

from trainshed.classification.plots import shorten
from trainshed.classification.report import write_report
from trainshed.engines.keras.devices import activate
from trainshed.events import Caution, Metrics, emit
from trainshed.jets.arrays import Jets
from trainshed.jets.scores import SIGNAL_EFFICIENCY, Tagging, score_jets
from trainshed.jets.standalone.predictor import Predictor
from trainshed.pictures import picture
from trainshed.records import REPORT, SERVED, Dataset, Devices, Model, Scores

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
        emit(
            Caution(
                f"The model does not beat the baseline: its test AUC is {metrics['test_auc']:.3f}, "
                f"and counting particles gets {metrics['baseline_auc']:.3f}."
            )
        )
    elif metrics["test_accuracy"] <= metrics["baseline_accuracy"]:
        emit(
            Caution(
                "The model ranks jets better than counting particles does, but its labels are right no more "
                f"often than the commonest class ({metrics['baseline_accuracy']:.1%}). "
                "Choose your own threshold on its probabilities."
            )
        )
    return scores


def _plot_roc(tagging: Tagging, titles: list[str], path: Path) -> None:
    with picture(path, 11, 4.8) as figure:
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
