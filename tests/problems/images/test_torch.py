"""PyTorch models in the image recipes: a user's own, and any backbone that transformers loads."""

import json
import shutil
import zipfile
from contextlib import closing

import numpy as np
import pytest

from forking import forked_workers
from support import REPOSITORY, command, prepared, ran, write_files, write_photos
from torch_fixtures import framework, scratch, worker  # noqa: F401
from trainshed.engines.planning import plan_ranks
from trainshed.errors import InputError
from trainshed.problems.images.settings import Train
from trainshed.records import Machine
from trainshed.settings import ModelSettings
from trainshed.weights.pretrained import pin_transformer
from trainshed.workers.group import Workers
from trainshed.workers.strategies import ParallelSettings

SETTINGS = {"epochs": 2, "batch_size": 8, "optimizer": "sgd", "lr": 0.02, "patience": None}


@pytest.fixture(scope="module")
def on(scratch, slow_setup, tmp_path_factory):  # noqa: F811
    """`on(replicas, function, ...)` calls a function of on_torch_images.py on warm workers."""
    groups = {replicas: Workers(scratch / f"{replicas}.log") for replicas in (1, 2)}

    def on(replicas, function, checkpoints=None, **arguments):
        machines = [Machine((), "here", "")] * replicas
        devices = plan_ranks(ParallelSettings(replicas=replicas), machines, None, "float32")
        arguments |= {
            "devices": devices,
            "checkpoints": checkpoints or tmp_path_factory.mktemp("checkpoints"),
        }
        return groups[replicas].on(devices).call(f"on_torch_images:{function}", **arguments)

    with closing(groups[1]), closing(groups[2]):
        yield on


@pytest.fixture(scope="module")
def train(on, scratch):  # noqa: F811
    dataset = prepared(write_photos(scratch / "photos"), scratch, val_share=0.2, train_limit=33)

    def train(model="linear", replicas=1, options=None, checkpoints=None, stop_after=None, **given):
        return on(
            replicas,
            "train",
            checkpoints,
            dataset=dataset,
            model=ModelSettings(target=f"on_torch_images.{model}", options=options or {}, framework="torch"),
            settings=Train(**SETTINGS | given),
            stop_after=stop_after,
        )

    assert dataset.sizes["train"] == 33  # So the last batch has one row, which batch normalisation refuses.
    return train


@pytest.fixture
def torch_project(project, monkeypatch):
    """The project, whose champion is a Keras model, with workers that have PyTorch loaded."""
    for module in ("on_torch_images.py", "on_torch.py", "made_questions.py"):
        shutil.copy(REPOSITORY / "tests/helpers" / module, project.root)
    write_files(project.root, {"conf/model/torch.yaml": "_target_: on_torch_images.normalised\n"})
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with forked_workers("torch"):
        yield project


def largest_difference(one, other):
    assert one.keys() == other.keys()
    return max(np.abs(np.subtract(one[name], other[name])).max() for name in one)


def test_two_replicas_give_one_devices_weights_statistics_and_curves_also_when_resumed(train, tmp_path):
    job = {"augment": {"flip": True, "shift": 0.25}, "class_weights": [1, 2, 3], "checkpoint_seconds": 0}
    alone, shared = train("normalised", **job), train("normalised", 2, **job)
    assert any(name.endswith("running_var") for name in alone) and "val_accuracy" in alone
    assert largest_difference(alone, shared) < 1e-4
    assert train("normalised", 2, checkpoints=tmp_path, stop_after=7, **job) is None
    assert largest_difference(train("normalised", 2, checkpoints=tmp_path, **job), shared) == 0


def test_so_they_do_inside_a_users_fit_with_a_data_set_that_augments(on):
    settings = Train(**SETTINGS)
    alone, shared = (on(replicas, "fit_with_the_helper", settings=settings) for replicas in (1, 2))
    assert largest_difference(alone, shared) < 1e-5
    assert alone["val_loss"][1] < alone["val_loss"][0]


@pytest.mark.parametrize("last", ["Softmax", "LogSoftmax"])
def test_a_last_activation_is_not_applied_twice(train, last):
    assert largest_difference(train(options={"last": last}), train()) < 1e-5


def test_a_models_own_loss_is_minimised_and_class_weights_weigh_alike(train):
    own, weighted = train(options={"loss": "weighted"}), train(class_weights=[1, 1e-9, 1e-9], lr=0.02)
    bias = next(name for name in own if name.endswith("bias"))
    assert own[bias].argmax() == weighted[bias].argmax() == 0
    assert np.abs(own[bias] - train()[bias]).max() > 1e-3


@pytest.mark.parametrize(
    ("job", "complaint"),
    [
        ({"options": {"outputs": 5}}, r"one output for each of the 3 classes.*shape \(4, 5\)"),
        (
            {"options": {"loss": "sum"}, "micro_batch_size": 4},
            "neither a value for each example nor their mean",
        ),
        ({"model": "branching"}, "cannot be exported.*must not branch on a tensor's values"),
    ],
)
def test_an_unfit_model_is_refused_with_the_cause(train, job, complaint):
    with pytest.raises(InputError, match=complaint):
        train(**job)


@pytest.mark.parametrize(
    ("kind", "shape"), [("vit", (1, 24, 24)), ("clip", (3, 16, 16)), ("convnext", (3, 16, 16))]
)
def test_a_backbone_has_no_random_part_and_is_exported_for_any_batch(worker, tmp_path, kind, shape):  # noqa: F811
    worker.call("on_torch_images:make_encoder", folder=tmp_path, kind=kind)
    first, again, exported = worker.call(
        "on_torch_images:encode", pretrained=pin_transformer(str(tmp_path)), shape=shape
    )
    assert first.ndim == 2 and (first == again).all() and first.std(axis=0).max() > 0
    assert exported == pytest.approx(first, abs=1e-5)


def test_it_meets_a_keras_champion_at_the_gate_and_answers_without_its_code(torch_project, capsys):
    project = torch_project
    summary = project.run("model=torch", "parallel.replicas=2")
    assert summary["devices"] == "2 replicas on 2 simulated CPUs, float32"
    gate, metrics = summary["model"]["gate"], summary["metrics"]
    assert (gate["champion_score"], gate["challenger_score"]) == (
        project.first["metrics"]["test_accuracy"],
        1,
    )
    folder = project.model_folder(version=2)
    pinned = [line.partition("=")[0] for line in (folder / "requirements.txt").read_text().split()]
    assert pinned == ["mlflow", "numpy", "pandas", "pillow", "pillow_heif", "torch"]
    with zipfile.ZipFile(folder / "data/served/program.pt2") as program:
        contents = b"".join(map(program.read, program.namelist()))
    assert b".pkl" not in contents and b'"use_pickle": true' not in contents
    assert str(project.root).encode() not in contents

    (project.root / "on_torch_images.py").unlink()
    done = command(capsys, "predict", "colours/2", project.photos / "val", "--probabilities")
    rows = list(map(json.loads, done.stdout.splitlines()))
    losses = [-np.log(row["probabilities"][row["input"].split("/")[-2]]) for row in rows]
    assert np.mean(losses) == pytest.approx(metrics["test_loss"], abs=1e-5)
    assert "running_var" in command(capsys, "inspect", "colours/2").stdout
    write_files(project.photos, {"val/red/broken.png": "no image"})
    (folder := project.root / "exported").mkdir()
    before = folder.stat().st_ino
    done = command(capsys, "export", "colours/2", folder, "--examples", project.photos / "val")
    assert (folder.stat().st_ino, (folder / "MLmodel").exists()) == (before, True), done.stderr
    assert "On 12 example(s)" in done.stdout, done.stderr


def test_a_search_takes_a_backbone_frozen_and_fine_tuned(torch_project, worker, tmp_path):  # noqa: F811
    worker.call("on_torch_images:make_encoder", folder=tmp_path / "dino", kind="dinov2")
    model = "model=pretrained", f"model.pretrained={tmp_path / 'dino'}", "model.frozen=true,false"
    summary = torch_project.search(*model, "search.parallel=1", "register.name=dino")
    assert ran(summary).count("embed") == 1
    assert [trial["metrics"]["val_accuracy"] for trial in summary["trials"]] == [1, 1]
    assert (summary["metrics"]["test_accuracy"], summary["model"]["promoted"]) == (1, True)
    with pytest.raises(InputError, match=r"strategy is for Keras\. model\.pretrained=.*dino runs in PyTorch"):
        torch_project.run(*model[:2], "strategy=mirrored", dry_run=True)


def test_a_benchmark_times_each_number_of_replicas(torch_project):
    timed = "benchmark.recipe=colours", "model=torch", "benchmark.devices=[1,2]", "benchmark.steps=4"
    points = torch_project.run(*timed, recipe="benchmark/strategies")["points"]
    assert [(point["strategy"], point["devices"]) for point in points] == [("pytorch", 1), ("pytorch", 2)]
    assert points[0]["val_loss"] == pytest.approx(points[1]["val_loss"], abs=1e-3)
    assert all(point["examples_per_second"] > 0 for point in points)
