"""Finding a user's hooks, metrics and framework, from their source alone."""

import sys

import pytest

from support import write_files
from trainshed.config.loading import load_config
from trainshed.errors import InputError
from trainshed.problems.static_analysis import frameworks_of

RECIPE = "data: {problem: own, source: rows.csv, target: y, task: regression}\nmodel: {depth: 3}\n"
FIT, LOAD = "def fit(train, val, run): ...\n", "def load(model_dir): ...\n"
BOTH = """
import keras
from torch import nn

class Net(nn.Module): ...

def in_keras(input_shape, num_classes):
    return keras.Sequential()

def in_torch(input_shape, num_classes):
    return Net()
"""


@pytest.fixture
def config(tmp_path):
    def config(code=FIT + LOAD, *overrides, recipe="train/own", **files):
        modules = {f"{name}.py": text for name, text in files.items()}
        write_files(tmp_path, {"conf/recipe/train/own.yaml": RECIPE, "own.py": code, **modules})
        return load_config(recipe, overrides, tmp_path / "conf")

    return config


def test_the_module_is_not_run_and_its_model_section_is_free(config):
    loaded = config(f"raise SystemExit\n{FIT}{LOAD}", "+model.anything=[1,2]")
    assert loaded.redacted()["model"] == {"depth": 3, "anything": [1, 2]}
    assert (loaded.model.framework, loaded.parallelism(), "own" in sys.modules) == (None, None, False)


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        (LOAD, r"own.py has no function fit. Add one like this:\n\ndef fit\(train, val, run\):"),
        (FIT, r"has no function load. Add one like this:\n\ndef load\(model_dir\):"),
        (f"from joblib import load\n{FIT}", "has no function load"),
        (f"def fit(train, run): ...\n{LOAD}", r"own.fit should take 3 argument\(s\)"),
        (f"{FIT}def load(:", "own.py, line 2"),
        (f"{FIT}{LOAD}METRICS = {{'error': Metric(error)}}", "whether a greater value is better"),
        (f"{FIT}{LOAD}METRICS = [error]", "greater_is_better=False"),
    ],
)
def test_a_mistake_is_named_with_an_example(config, code, complaint):
    with pytest.raises(InputError, match=complaint):
        config(code)


@pytest.mark.parametrize(
    ("override", "complaint"),
    [
        ("data.problem=own.py", "write data.problem=churn"),
        ("data.problem=random", "one of Python's modules"),
        ("parallel.replicas=2", "own imports neither"),
        ("register.metric=accuracy", "not a score that the gate compares here"),
        ("data.target=[a,b]", "list of columns for data.task=multilabel"),
        ("hooks.check_data=own.check", "own has no check"),
        ("hooks.check_data=nowhere.check", "should be MODULE.FUNCTION"),
        ("hub.repo=me/own", "publishes nothing"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_work(config, override, complaint):
    with pytest.raises(InputError, match=complaint):
        config(FIT + LOAD, override)


def test_a_notebooks_helpers_are_not_taken_for_hooks_and_hooks_may_be_imported(config):
    helpers = "from os import read\ndef prepare(table): ...\ndef objective(trial): ...\n"
    problem = config(
        f"from helper import train as fit\n{helpers}{LOAD}", helper=FIT.replace("fit", "train")
    ).problem
    assert [hook for hook in ("fit", "load", "read", "prepare", "objective") if problem.has(hook)] == [
        "fit",
        "load",
    ]


def test_the_first_metric_of_ones_own_decides_in_its_declared_direction(config):
    metrics = "LOSS = Metric(f, greater_is_better=True)\nMETRICS = {'avoided_loss': LOSS}\n"
    register = config(FIT + LOAD + metrics).register
    assert (register.metric, register.sign) == ("test_avoided_loss", 1)
    assert config(FIT + LOAD + metrics, "register.metric=rmse").register.sign == -1
    axes = "search.recipe=own", "search.space=null", "model.depth=1,2"
    search = config(FIT + LOAD + metrics, *axes, recipe="search/images").search.settings
    assert (search.metric, search.maximizes) == ("val_avoided_loss", True)


def test_the_framework_follows_from_the_imports_that_a_function_reaches(config, tmp_path):
    assert (
        config(f"import helper\n{FIT}{LOAD}", helper="def f():\n    import torch\n").model.framework
        == "torch"
    )
    write_files(tmp_path, {"both.py": BOTH})
    assert [frameworks_of("both", name, [tmp_path]) for name in ("in_keras", "in_torch")] == [
        ["keras"],
        ["torch"],
    ]


def test_a_pytorch_model_takes_parallel_and_only_where_the_problem_trains_one(tmp_path):
    write_files(tmp_path, {"both.py": BOTH, "conf/model/own.yaml": "_target_: both.in_torch\n"})
    assert (
        load_config("train/mnist", ["model=own", "parallel.replicas=2"], tmp_path / "conf")
        .parallelism()
        .count
        == 2
    )
    for recipe, override, complaint in [
        ("train/mnist", "strategy=mirrored", "strategy is for Keras"),
        ("train/jets", "seed=0", "trains only keras models"),
    ]:
        with pytest.raises(InputError, match=complaint):
            load_config(recipe, ["model=own", override], tmp_path / "conf")
    with pytest.raises(InputError, match=r"train\.recompute is for PyTorch"):
        load_config("train/mnist", ["train.recompute=true"])


@pytest.mark.parametrize("typed", ["nightly/churn", "train/churn", "churn"])
def test_a_recipe_under_an_unknown_flow_is_told_so(tmp_path, typed):
    write_files(tmp_path, {"conf/recipe/nightly/churn.yaml": RECIPE})
    with pytest.raises(
        InputError, match=r"nightly/churn.yaml is not in the folder of a flow.*run train/churn"
    ):
        load_config(typed, [], tmp_path / "conf")
