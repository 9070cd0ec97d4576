"""No path convolves a batch of one with oneDNN's reference kernel."""

from contextlib import closing

import numpy as np
import pytest

from forking import forked_workers
from kernels_run import log_kernels, slow_convolutions
from support import write_classes, write_files, write_image
from trainshed.cli.predict import PREDICT_BATCH
from trainshed.config.loading import load_config
from trainshed.tracking.registry import find_registry
from trainshed.workers.group import Workers
from trainshed.workers.process import TUNING

ONE_EACH = ["strategy.devices=2", "train.micro_batch_size=1"]
PAINTER = {
    "conf/model/small.yaml": "_target_: on_generator.small\n",
    "conf/recipe/train/paint.yaml": "defaults: [unet, override /model: small]\ndata: {channels: 3}\n",
}


@pytest.fixture
def lone(project, monkeypatch):
    """A project in whose every split the last batch has one image."""
    for split, each in (("train", 5), ("val", 0), ("test", 21)):
        write_classes(project.root / "lone" / split, each, first_seed=1000 + 100 * each)
    for seed, split in enumerate(("train", "train", "val", "test", "test"), 500):
        write_image(project.root / "lone" / split / "red" / f"{seed}.png", seed=seed)
    log_kernels(monkeypatch)

    def run(recipe, *overrides):
        given = [f"data.source={project.root / 'lone'}", "data.image_size=8", "train.batch_size=8"]
        summary = project.run(*given, "train.epochs=1", "register.name=lone", *overrides, recipe=recipe)
        return summary, project.artifact(summary["mlflow_run_id"], "worker.log").decode()

    return run


def slow_on_one_row(tmp_path, row):
    """As `predict` asks a registered model, and as a server does."""
    (scratch := tmp_path / "fetched").mkdir()
    folder = find_registry("lone").fetch(1, scratch).folder
    with closing(Workers(scratch / "worker.log")) as workers:
        [alone] = workers.any().call(PREDICT_BATCH, folder=folder, rows=[row])
        assert workers.any().call("on_worker:as_a_server_asks", folder=folder, rows=[row]) == [alone]
    return slow_convolutions((scratch / "worker.log").read_text())


@pytest.mark.slow
def test_the_check_sees_the_reference_kernel(tmp_path, monkeypatch):
    """When this fails, TensorFlow has been mended, and serving/onednn.py can go."""
    log_kernels(monkeypatch)
    with closing(Workers(tmp_path / "worker.log")) as workers:
        workers.any().call("on_worker:convolve_one_image")
    assert slow_convolutions((tmp_path / "worker.log").read_text())


def test_only_the_packaged_networks_turn_it_on(project, monkeypatch):
    log_kernels(monkeypatch)
    own = load_config("train/colours", ["data.source=photos"], project.root / "conf")
    assert "TF_ENABLE_ONEDNN_OPTS" not in TUNING | own.problem.setting("TUNING") | own.model.tuning
    for recipe in ("train/imagenette", "train/images", "train/unet"):
        assert load_config(recipe, ["data.source=photos"]).model.tuning == {"TF_ENABLE_ONEDNN_OPTS": "1"}


def test_a_classifier_trains_is_gated_and_predicts(project, lone, tmp_path):
    _, log = lone("train/colours", "model=resnet", "model.widths=[4,4,4]")  # Down to maps of 2 x 2.
    assert slow_convolutions(log) == []
    project.mlflow.set_registered_model_alias("lone", "champion", "1")
    summary, log = lone("train/colours", "model=convnet", "model.widths=[4,4,4]", *ONE_EACH)
    assert (summary["model"]["gate"]["examples"], slow_convolutions(log)) == (65, [])
    assert slow_on_one_row(tmp_path, {"image": write_image(tmp_path / "new.png").read_bytes()}) == []


@pytest.mark.parametrize("frozen", [True, False])
def test_a_backbone_embeds(lone, tmp_path, frozen):
    options = {"layout": "transformers", "bottleneck": False, "images": np.zeros((1, 8, 8, 3))}
    with forked_workers("torch"), closing(Workers(tmp_path / "torch.log")) as workers:
        workers.any().call("torch_resnets:make", folder=tmp_path / "resnet", **options)
    _, log = lone("train/images", f"model.pretrained={tmp_path / 'resnet'}", f"model.frozen={frozen}")
    assert slow_convolutions(log) == []


def test_a_generator_trains_and_samples(project, lone, tmp_path):
    write_files(project.root, PAINTER)
    _, log = lone("train/paint", "evaluate.steps=1")
    assert slow_convolutions(log) == []
    assert slow_on_one_row(tmp_path, {"label": "red", "seed": 0}) == []
