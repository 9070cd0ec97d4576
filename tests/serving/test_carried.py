"""The predictor that runs a user's `load` from the model's own copy of their code."""

import json
import pickle
import sys
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

from support import write_files
from trainshed.serving.answers import WrongAnswer
from trainshed.serving.carried import _load_pyfunc
from trainshed.serving.columns import restore_types

ROWS = pd.DataFrame({"x": [1, 2, 3]})
PICKLING = """
import pickle

def load(model_dir):
    model = pickle.loads((model_dir / "model.pickle").read_bytes())
    def predict(table):
        from own_helper import FACTOR  # Long after another version has been loaded.
        return model.scale(table.x) + FACTOR
    return predict
"""
HELPER = "FACTOR = {}\nclass Model:\n    def scale(self, x):\n        return FACTOR * x\n"


def served(folder, code, task="regression", classes=(), **files):
    description = {"module": "own", "task": task, "classes": classes, "reader": {"columns": {"x": "int64"}}}
    write_files(folder, {"model.json": json.dumps(description), "code/own.py": code, **files})
    return _load_pyfunc(str(folder))


def answering(expression):
    return f"import numpy as np, pandas as pd\ndef load(model_dir):\n    return lambda table: {expression}\n"


def test_two_versions_of_a_helper_and_the_callers_module_of_that_name_do_not_meet(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "own_helper", callers := ModuleType("own_helper"))
    callers.Model = type("Model", (), {"__module__": "own_helper"})
    files = {"model/model.pickle": pickle.dumps(callers.Model())}
    models = [
        served(tmp_path / str(factor), PICKLING, **files, **{"code/own_helper.py": HELPER.format(factor)})
        for factor in (2, 10)
    ]
    assert [model.predict(ROWS).prediction.tolist() for model in models * 2] == [[4, 6, 8], [20, 30, 40]] * 2
    assert (sys.modules["own_helper"], "own" in sys.modules) == (callers, False)
    assert list(tmp_path.rglob("__pycache__")) == []


def test_a_module_that_mentions_trainshed_loads_without_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "trainshed", None)
    mentions = "import trainshed\nfrom trainshed.errors import RunError\nA = trainshed.Metric(abs)\n"
    assert served(tmp_path, mentions + answering("table.x")).predict(ROWS).prediction.tolist() == [1, 2, 3]
    assert sys.modules["trainshed"] is None


def test_answers_follow_their_rows_when_load_sorts_them_and_keep_the_callers_index(tmp_path):
    answers = served(tmp_path, answering("table.sort_values('x').x * 10")).predict(ROWS.iloc[[2, 0, 1]])
    assert list(answers.prediction.items()) == [(2, 30), (0, 10), (1, 20)]


def test_classes_are_matched_by_name_in_any_order_and_type(tmp_path):
    model = served(
        tmp_path,
        answering("pd.DataFrame({1.0: table.x / 4, 0: 1 - table.x / 4})"),
        "classification",
        ["0", "1"],
    )
    assert model.predict(ROWS[::2]).to_dict("list") == {
        "label": ["0", "1"],
        "probability": [0.75, 0.75],
        "probabilities": [[0.75, 0.25], [0.25, 0.75]],
    }


@pytest.mark.parametrize(
    ("task", "expression", "complaint"),
    [
        ("regression", "np.ones((3, 2))", r"ndarray of shape \(3, 2\) for 3 rows.*one number for each row"),
        ("regression", "1.0", "float for 3 rows"),
        ("regression", "['a'] * 3", "gives list"),
        ("classification", "np.full((3, 2), 0.5)", r"a column for each class \(a, b\):\n\n.*predict_proba"),
        ("classification", "pd.DataFrame(np.full((3, 2), 0.5))", "gives the columns 0, 1"),
        ("classification", "pd.DataFrame({'a': table.x, 'b': -table.x})", "perhaps logits"),
        ("classification", "pd.DataFrame({'a': table.x / 4, 'b': table.x / 4})", "do not add up to 1"),
    ],
)
def test_an_answer_of_the_wrong_shape_is_named_with_an_example(tmp_path, task, expression, complaint):
    with pytest.raises(WrongAnswer, match=complaint):
        served(tmp_path, answering(expression), task, ["a", "b"]).predict(ROWS)


def test_columns_get_their_training_types_and_nothing_is_rounded_away():
    types = {"n": "int64", "gap": "int64", "half": "int64", "code": "str", "on": "bool", "size": ["S", "L"]}
    sent = {
        "n": ["1", 2.0],
        "gap": [1, None],
        "half": [1, 1.5],
        "code": [7.0, None],
        "on": ["true", 0],
        "size": ["L", "XL"],
    }
    restored = restore_types(pd.DataFrame(sent | {"extra": 0}, dtype=object).iloc[:, ::-1], types)
    expected = {"n": [1, 2], "gap": [1, np.nan], "half": [1, 1.5], "code": ["7", None], "on": [True, False]}
    pd.testing.assert_frame_equal(
        restored, pd.DataFrame(expected | {"size": pd.Categorical(["L", None], ["S", "L"])})
    )
    with pytest.raises(ValueError, match="Row 1 has 'many' in the column n, which should be a number"):
        restore_types(pd.DataFrame({"n": [1, "many"]}), {"n": "int64"})
    with pytest.raises(ValueError, match=r"lacks the column\(s\) n"):
        restore_types(ROWS, {"n": "int64"})
