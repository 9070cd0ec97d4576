import re

import pytest

from support import PROJECT_FILES, write_files
from trainshed import InputError
from trainshed.benchmark import points as points_module
from trainshed.benchmark.points import list_points, plan_workload
from trainshed.config.loading import load_config
from trainshed.engines.planning import plan_devices
from trainshed.records import Gpu, Machine


@pytest.fixture
def workloads(monkeypatch):
    def settle(recipe, overrides="", gpus=0):
        monkeypatch.setattr(points_module, "count_visible_gpus", lambda: gpus)
        config = load_config(f"benchmark/{recipe}", overrides.split())
        points = list_points(config.strategy, config.benchmark)
        machines = [
            Machine(tuple(Gpu("GPU", 8, str(slot)) for slot in range(gpus)), host, "")
            for host in points[0].strategy.hosts or ["here"]
        ]
        most = plan_devices(points[0].strategy, machines, None, "auto")
        return [plan_workload(point, most, config.train, config.benchmark) for point in reversed(points)]

    return settle


def sizes(workloads):
    return [(work.devices.replicas, work.train.batch_size) for work in workloads]


def test_on_four_gpus_the_towers_have_the_classic_sizes(workloads):
    found = workloads("towers", gpus=4)
    assert sizes(found) == [(1, 4096), (2, 4096), (2, 8192), (3, 4095), (3, 12288), (4, 4096), (4, 16384)]
    assert {
        (w.devices.strategy, w.devices.simulated, w.steps, w.train.optimizer, w.train.lr) for w in found
    } == {("central_storage", False, 160, "adam", 1e-3)}


@pytest.mark.parametrize("gpus", [0, 1])
def test_with_no_gpus_to_compare_four_are_simulated_at_small_sizes(workloads, gpus):
    found = workloads("towers", gpus=gpus)
    assert sizes(found) == [(1, 36), (2, 36), (2, 72), (3, 36), (3, 108), (4, 36), (4, 144)]
    assert [(work.steps, work.devices.simulated) for work in found] == [(8, False)] + [(8, True)] * 6


def test_typed_sizes_win_on_a_cpu_too(workloads):
    found = workloads("towers", "train.batch_size=10 benchmark.steps=3 strategy.devices=2")
    assert sizes(found) == [(1, 10), (2, 10), (2, 20)]
    assert {(work.steps, work.repeats) for work in found} == {(3, 3)}


@pytest.mark.parametrize(
    ("recipe", "overrides", "gpus", "expected"),
    [
        ("strategies", "", 0, "one_device 1, mirrored 4, central_storage 4, multi_worker 4"),
        ("strategies", "", 2, "one_device 1, mirrored 2, central_storage 2, multi_worker 2"),
        ("strategies", "strategy=mirrored strategy.devices=3", 0, "mirrored 1, mirrored 2, mirrored 3"),
        ("strategies", "strategy=one_device", 0, "one_device 1"),
        ("strategies", "strategy=mirrored benchmark.devices=[8,2]", 8, "mirrored 1, mirrored 2, mirrored 8"),
        (
            "strategies",
            "strategy=multi_worker strategy.hosts=[a,b,c]",
            2,
            "one_device 1, multi_worker 4, multi_worker 6",
        ),
    ],
)
def test_the_points_follow_the_settings_and_the_machine(workloads, recipe, overrides, gpus, expected):
    found = workloads(recipe, overrides, gpus)
    assert ", ".join(f"{work.devices.strategy} {work.devices.replicas}" for work in found) == expected


def test_listed_gpus_are_added_one_by_one(workloads):
    found = workloads("towers", "strategy.devices=[3,1] benchmark.batches=global", gpus=4)
    assert [work.devices.gpus for work in found] == [(3,), (3, 1)]


def test_strategies_takes_any_train_recipe_with_its_overrides(tmp_path):
    assert load_config("benchmark/strategies").model == load_config("train/imagenette-mlp").model
    write_files(tmp_path, PROJECT_FILES)
    overrides = ["data.source=x", "model.width=3"]
    trained = load_config("train/colours", overrides, tmp_path / "conf")
    for name in ("colours", "train/colours"):
        timed = load_config(
            "benchmark/strategies", [f"benchmark.recipe={name}", *overrides], tmp_path / "conf"
        )
        assert (timed.data, timed.model, timed.train) == (trained.data, trained.model, trained.train)


def test_a_setting_that_a_benchmark_does_not_read_gets_a_warning():
    (warning,) = load_config("benchmark/towers", ["train.epochs=1"]).warnings
    assert "does not read train.epochs" in warning


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        ("benchmark/strategies", "benchmark.recipe=mnst", "Did you mean train/mnist?"),
        (
            "benchmark/strategies",
            "benchmark.recipe=benchmark/towers",
            "should name a train or finetune recipe",
        ),
        ("benchmark/strategies", "benchmark.strategies=[mirror]", "should be 'one_device', 'mirrored'"),
        ("benchmark/towers", "steps=3", "Did you mean benchmark.steps?"),
        ("benchmark/towers", "benchmark.repeats=1", "greater than or equal to 2"),
        ("benchmark/towers", "strategy.devices=4 train.batch_size=3", "batch of 3 cannot be split over 4"),
        ("benchmark/towers", "strategy.devices=[0,1] benchmark.devices=3", "goes up to 3, past GPU:0, GPU:1"),
        ("train/mnist", "benchmark.steps=3", "benchmark is not a setting"),
        ("towers", "", "Did you mean benchmark/towers?"),
    ],
)
def test_a_wrong_benchmark_is_refused_by_name(recipe, overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(recipe, overrides.split())
