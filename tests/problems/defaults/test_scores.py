"""The standard metrics of a regression and of several labels, and a user's own, against scikit-learn's."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

from trainshed.errors import InputError
from trainshed.problems.defaults.evaluate import Scorer
from trainshed.problems.interface import Metric
from trainshed.problems.scorer import Scoring
from trainshed.records import Dataset

RANDOM = np.random.default_rng(0)
ROWS, COUNTS = np.arange(200), RANDOM.poisson(1, 200)


def scored(task, table, outputs, classes=(), **functions):
    metrics = {name: Metric(function, greater_is_better=False) for name, function in functions.items()}
    scorer = Scorer(Scoring(Dataset.model_construct(task=task, classes=sorted(classes)), "test", metrics))
    examples = [SimpleNamespace(target=str(value)) for value in table.iloc[:, 0]]
    vars(scorer).update(
        table=table, examples=examples, _reader={"target": list(table) if task == "multilabel" else "y"}
    )
    return scorer.score(
        SimpleNamespace(metadata={"classes": list(classes)}), outputs, ROWS
    ).score, scorer.baseline()


def test_a_regression_on_a_resample_and_beside_the_best_constants():
    truth = RANDOM.lognormal(size=200)
    said = truth + RANDOM.normal(size=200)
    own = {"worst": reference.max_error, "each": lambda targets, predictions: abs(targets - predictions)}
    score, baseline = scored("regression", pd.DataFrame({"y": truth}), said[:, None], **own)
    taken = truth.repeat(COUNTS), said.repeat(COUNTS)
    expected = {
        "loss": reference.mean_squared_error,
        "rmse": reference.root_mean_squared_error,
        "mae": reference.mean_absolute_error,
        "r2": reference.r2_score,
        "worst": reference.max_error,
        "each": reference.mean_absolute_error,
    }
    assert [score(f"test_{name}", COUNTS) for name in expected] == pytest.approx(
        [each(*taken) for each in expected.values()]
    )
    assert [baseline[name] for name in ("rmse", "mae", "r2")] == pytest.approx(
        [truth.std(), abs(truth - np.median(truth)).mean(), 0]
    )


def test_several_labels_whatever_the_order_of_the_models_columns():
    truth = pd.DataFrame(RANDOM.random((200, 3)) < [0.2, 0.5, 0.7], columns=list("abc")).astype(int)
    said = (0.3 * truth + 0.7 * RANDOM.random((200, 3))).to_numpy()
    score, baseline = scored("multilabel", truth, said[:, ::-1], "cba")
    weighed = {"sample_weight": COUNTS}
    assert [score(name, COUNTS) for name in ("accuracy", "macro_f1", "auc", "loss")] == pytest.approx(
        [
            reference.accuracy_score(truth, said >= 0.5, **weighed),
            reference.f1_score(truth, said >= 0.5, average="macro", **weighed),
            reference.roc_auc_score(truth, said, **weighed),
            np.mean(
                [reference.log_loss(truth[name], said[:, at], **weighed) for at, name in enumerate("abc")]
            ),
        ]
    )
    assert baseline["auc"] == 0.5


def test_a_classifiers_own_metric_gets_the_tables_values_as_targets_and_as_columns():
    truth, chance = RANDOM.integers(2, size=200), RANDOM.uniform(0.01, 0.99, 200)
    outputs = np.log(np.c_[chance, 1 - chance], dtype=np.float32)
    own = {"brier": lambda targets, probabilities: reference.brier_score_loss(targets, probabilities[1])}
    score, baseline = scored("classification", pd.DataFrame({"y": truth}), outputs, "10", **own)
    assert score("test_brier", COUNTS) == pytest.approx(
        reference.brier_score_loss(truth, chance, sample_weight=COUNTS)
    )
    assert baseline["brier"] == pytest.approx(truth.var())


def test_a_metric_that_returns_no_number_is_named():
    with pytest.raises(InputError, match="The metric pair should return a number, or one for each example"):
        scored("regression", pd.DataFrame({"y": ROWS}), ROWS[:, None], pair=lambda *_: (1, 2))
