from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn import metrics as reference

from scored import summarised
from trainshed.problems.classification.metrics import Roc


def scores(labels, logits, counts, weights):
    logs = log_softmax(logits, axis=1).astype(np.float32)
    return summarised("trainshed.jets", labels, logs, jets=SimpleNamespace(counts=counts, weights=weights))[1]


@pytest.mark.parametrize("seed", range(5))
def test_weighted_scores_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    labels, weights = (random.random(300) < 0.3).astype(int), random.uniform(0, 2, 300)
    logits = random.normal(size=(300, 2)) + np.eye(2)[labels]
    counts = random.poisson(12 - 2 * labels)
    found = scores(labels, logits, counts, weights).metrics
    odds, weighed = logits[:, 1] - logits[:, 0], {"sample_weight": weights}
    background, signal, _ = reference.roc_curve(labels, odds, **weighed)
    expected = {
        "test_auc": reference.roc_auc_score(labels, odds, **weighed),
        "baseline_auc": reference.roc_auc_score(labels, -counts, **weighed),
        "test_rejection_at_50": 1 / np.interp(0.5, signal, background),
        "test_balanced_accuracy": reference.balanced_accuracy_score(labels, odds > 0, **weighed),
        "baseline_accuracy": np.average(labels == 0, weights=weights),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_several_classes_get_the_mean_of_each_against_the_rest():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=200)
    logits = random.normal(size=(200, 3)) + np.eye(3)[labels]
    expected = reference.roc_auc_score(labels, np.exp(log_softmax(logits, axis=1)), multi_class="ovr")
    assert scores(labels, logits, labels + 1, np.ones(200)).metrics["test_auc"] == pytest.approx(expected)


def test_one_answer_to_everything_is_no_better_than_the_baseline_however_accurate():
    labels = (np.arange(35) < 2).astype(int)
    found = scores(labels, np.tile([5.0, 0], (35, 1)), np.ones(35, int), np.ones(35))
    assert found.metrics["test_accuracy"] == found.metrics["baseline_accuracy"] == pytest.approx(0.942857)
    assert (found.metrics["test_auc"], found.beats_baseline) == (0.5, False)


def test_a_perfect_tagger_rejects_as_many_as_the_sample_can_show():
    roc = Roc.of(np.arange(10) >= 7, np.arange(10), np.ones(10))
    assert (roc.auc, roc.rejection(0.5)) == pytest.approx((1, 7))
