import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy.special import log_softmax
from sklearn import metrics as reference

from scored import summarised
from trainshed.plotting import plot_curves
from trainshed.problems.classification.metrics import Predictions


@pytest.mark.parametrize("seed", range(5))
def test_scores_agree_with_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    labels = generator.choice(4, 200, p=[0.5, 0.3, 0.15, 0.05])
    logs = log_softmax(generator.normal(size=(200, 4)) + np.eye(4)[labels], axis=1)
    answers, predicted = Predictions(labels, logs), logs.argmax(axis=1)
    assert summarised("trainshed.images", labels, logs)[1].metrics == pytest.approx(
        {
            "test_loss": reference.log_loss(labels, np.exp(logs)),
            "test_accuracy": reference.accuracy_score(labels, predicted),
            "test_balanced_accuracy": reference.balanced_accuracy_score(labels, predicted),
            "test_macro_f1": reference.f1_score(labels, predicted, average="macro"),
            "test_auc": reference.roc_auc_score(labels, np.exp(logs), multi_class="ovr"),
            "baseline_loss": reference.log_loss(labels, np.tile(np.bincount(labels) / 200, (200, 1))),
            "baseline_accuracy": np.mean(labels == 0),
            "baseline_balanced_accuracy": 0.25,
            "baseline_macro_f1": reference.f1_score(labels, 0 * labels, average="macro"),
            "baseline_auc": 0.5,
        }
    )
    ours = [
        [row[name] for row in answers.per_class(list("abcd"))]
        for name in ("precision", "recall", "f1", "examples")
    ]
    assert np.allclose(ours, reference.precision_recall_fscore_support(labels, predicted), atol=1e-4)


def test_mistakes_come_most_confident_first():
    answers = Predictions(np.zeros(4, int), np.log([[0.4, 0.6], [0.99, 0.01], [0.1, 0.9], [0.3, 0.7]]))
    assert answers.confident_mistakes(2) == [(2, pytest.approx(0.9)), (3, pytest.approx(0.7))]


@pytest.mark.slow
@pytest.mark.filterwarnings("error", "ignore:Glyph")
@pytest.mark.parametrize(
    "titles", [[r"$\oops{$", "=1+1", "写真"], [f"class {number}" for number in range(200)]]
)
def test_a_constant_answer_is_no_better_than_the_baseline_and_gets_a_report_whatever_the_classes(
    tmp_path, titles
):
    logs = log_softmax(np.tile(np.eye(len(titles))[0], (3, 1)), axis=1)
    images = SimpleNamespace(pixels=np.zeros((3, 2, 2, 3), np.uint8))
    scorer, scores = summarised("trainshed.images", np.array([0, 0, 1]), logs, titles, images=images)
    scorer.report(scorer.model, logs, tmp_path)
    plot_curves({"train_loss": [1.0], "train_accuracy": [0.5]}, 1, tmp_path / "curves.png")
    assert not scores.beats_baseline
    assert scores.metrics["test_balanced_accuracy"] == 0.5
    table = json.loads((tmp_path / "per_class.table.json").read_text())["data"]
    assert table[:3] == [
        [titles[0], 2, 0.6667, 1.0, 0.8],
        [titles[1], 1, None, 0.0, 0.0],
        [titles[2], 0, None, None, None],
    ]
    for name in ("curves.png", "confusion_matrix.png"):
        with Image.open(tmp_path / name) as image:
            assert 400 < image.width < 2000
