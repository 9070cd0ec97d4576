import shlex

import pytest

from support import write_files
from trainshed import InputError
from trainshed.config.folders import ConfigFolders
from trainshed.config.loading import load_config
from trainshed.config.overrides import format_value, read_axis
from trainshed.search.space import grid

pytestmark = pytest.mark.slow  # Hydra composes a config for each point of a space.


def search(*overrides, recipe="search/pfn", conf=None):
    return load_config(recipe, overrides, conf).search


def values(key, *overrides):
    return [point[key] for point in grid(search("search.space=null", *overrides).space)]


def test_the_recipes_grid_has_the_four_classic_points():
    assert [
        (each.model.options["phi_sizes"], each.model.options["f_sizes"]) for each in search().checked
    ] == [(phi, f) for phi in ([120, 120, 100], [125, 125, 100]) for f in ([120] * 3, [125] * 3)]
    assert load_config("search/pfn").register.name == "jets"
    assert len(search("search.recipe=digits", recipe="search/images").checked) == 4


def test_a_sweep_replaces_an_axis_or_adds_one_and_a_single_value_pins_it():
    found = search("model.phi_sizes=[8],[9,9],[10]", "model.f_sizes=[4,4]", "train.lr=1e-3,3e-3")
    assert [" ".join(found.overrides_at(point)) for point in grid(found.space)] == [
        f"model.phi_sizes={sizes} train.lr={lr}"
        for sizes in ("[8]", "[9,9]", "[10]")
        for lr in (0.001, 0.003)
    ]
    assert {tuple(each.model.options["f_sizes"]) for each in found.checked} == {(4, 4)}
    assert list(search("train.lr=1e-3,3e-3", "train.lr=0.1").space) == ["model.phi_sizes", "model.f_sizes"]


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ("train.lr=1e-3, 0.001, 3e-3", [0.001, 0.003]),
        ("train.lr=range(0.1,0.35,0.1)", [0.1, 0.2, 0.3]),
        ("seed=range(5,0,-2)", [5, 3, 1]),
        ("seed=int(interval(1,3))", [1, 2, 3]),
        ("train.optimizer=choice(sgd,'adam')", ["sgd", "adam"]),
        ("train.class_weights=null,balanced,[1,2]", [None, "balanced", [1, 2]]),
        ("model=glob(pf*)", ["pfn"]),
    ],
)
def test_hydras_sweep_syntax(sweep, expected):
    assert values(sweep.partition("=")[0], sweep) == expected


def test_no_point_inherits_from_another():
    axes = ["search.recipe=digits", "search.space=null", "train.augment={flip:true},{shift:0.1}"]
    assert [(each.train.augment.flip, each.train.augment.shift) for each in search(*axes).checked] == [
        (True, 0),
        (False, 0.1),
    ]


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        ("search.trials=3", "search.trials is not read"),
        ("train.weight_decay=0,0.1", "train.weight_decay changes no model"),
        ("search.metric=val_auc search.direction=min", "picks the lowest val_auc"),
        ("search.sampler=random", "has only 4 point(s)"),
        ("search.prune=true search.prune_from_epoch=20", "none is pruned"),
    ],
)
def test_a_setting_that_cannot_do_what_was_meant_gets_a_warning(overrides, warning):
    [said] = search(*overrides.split()).warnings
    assert warning in said


def test_a_group_can_be_an_axis():
    found = search("search.recipe=train/digits", "model=mlp,resnet", recipe="search/images")
    assert {each.model.module.rpartition(".")[2] for each in found.checked} == {"mlp", "resnet"}


def test_a_users_recipe_may_nest_its_axes_and_its_own_settings_reach_the_pasted_overrides(tmp_path):
    recipe = """
defaults: [override /model: mlp]
train: {epochs: 2, weight_decay: '${train.lr}'}
search:
  recipe: digits
  space:
    train: {lr: '0.1,0.2'}
    model.hidden: [[4], [4, 4]]
"""
    write_files(tmp_path, {"recipe/search/own.yaml": recipe})
    found = search(
        "data.source=it's, a folder", "search.metric=val_accuracy", recipe="search/own", conf=tmp_path
    )
    for point in grid(found.space):
        pasted = shlex.split(shlex.join(found.train_overrides(point)))
        assert load_config("train/digits", pasted, tmp_path) == found.config_at(point)
        assert found.config_at(point).train.weight_decay == point["train.lr"]


@pytest.mark.parametrize("value", ["null", "1e3", "a b", "é,=", "it's\\", [1, [2.5e-7, None]], {"a": True}])
def test_a_spelled_value_reads_back_the_same(value):
    assert read_axis("key", f"choice({format_value(value)})", ConfigFolders(None)).values == [value]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train.lr=1e-3,-1", r"At the point .* train\.lr=-1: train\.lr=-1: should be greater than 0"),
        ("train.lrr=1e-3,1e-2", r"Did you mean train\.lr\?"),
        ("model.phi_size=[1],[2]", r"Did you mean model\.phi_sizes\?"),
        (
            "model.f_dropouts=[0.1,0.1,0.1] model.f_sizes=[3,3,3],[3]",
            r"f_sizes=\[3\]: model\.f_dropouts has 3",
        ),
        ("strategy.devices=2 train.batch_size=8,9", "batch_size=9 cannot be split over 2"),
        ("seed=range(1000000000000) train.epochs=range(1,1001)", "grid has 4,000,000,000,000,000 points"),
        ("seed=range(3) search.max_trials=11", r"12 points \(2 model.phi_sizes x 2 model.f_sizes x 3 seed\)"),
        ("search.sampler=random search.trials=300 seed=range(999)", "more than search.max_trials=256"),
        ("train.lr=interval(0.001,0.1)", "A grid cannot cover"),
        ("search.sampler=tpe train.momentum=interval(0.5,1)", r"train\.momentum=1\.0: should be less than 1"),
        ("search.sampler=tpe train.lr=tag(log,interval(0,1))", "both above 0"),
        ("search.sampler=tpe train.batch_size=interval(32,256)", r"write int\(interval"),
        ("train.lr=loguniform(1e-4,1e-2)", r"has no loguniform\. .*tag\(log,interval"),
        ("search.space.train.lr={grid_search:[1,2]}", "has no grid_search"),
        ("train.lr=[1e-3,3e-3]", r"To try several values, write train\.lr=1e-3,3e-3\.$"),
        ("model.phi_sizes=[[1,2],[3]]", r"write model\.phi_sizes=\[1,2\],\[3\]\.$"),
        ("model.phi_sizes=(1,2),(3,4)", r"Write a list in \[brackets\]"),
        ("search.num_samples=5", r"is called search\.trials here"),
        ("search.metric=val_acc", r"Did you mean val_accuracy\?"),
        ("seed=range(3,1)", "has no values"),
        ("seed=range(1,3,0)", "a step that is not 0"),
        ("data.val_share=0.1,0.2", "scored on the same examples"),
        ("strategy=mirrored,one_device", "same kind of devices"),
        ("search.metric=test_auc", r"Test data chooses nothing\. Did you mean val_auc\?"),
        ("search.recipe=digits", r"search\.space=null drops its axes"),
        ("search.sampeler=tpe", r"Did you mean search\.sampler\?"),
        ("search.dask=localhost:1 strategy=multi_worker", "On Dask a trial has one worker"),
    ],
)
def test_a_bad_space_is_refused_before_any_work(overrides, message):
    with pytest.raises(InputError, match=message):
        search(*overrides.split())


def test_the_shown_config_has_axes_in_place_of_one_points_values():
    shown = load_config("search/pfn", ["train.lr=1e-3,3e-3"]).redacted()
    assert ("lr" in shown["train"], "phi_sizes" in shown["model"]) == (False, False)
    assert shown["search"]["space"]["train.lr"] == "1e-3,3e-3"


@pytest.mark.parametrize(("metric", "maximizes"), [("val_rmse", False), ("val_avoided_loss", True)])
def test_a_search_goes_the_way_that_its_metric_declares(monkeypatch, metric, maximizes):
    declared = {"rmse": "minimize", "avoided_loss": "maximize"}
    monkeypatch.setattr("trainshed.problems.problem.Problem.own_metrics", lambda _: declared)
    found = search(f"search.metric={metric}")
    assert (found.settings.maximizes, found.warnings) == (maximizes, [])
