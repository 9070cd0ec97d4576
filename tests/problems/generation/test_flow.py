"""A generator through the train flow: the judge, the gate and the registered model."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from forking import forked_workers
from support import COLOURS, REPOSITORY, Project, command, ran, serving, task, write_files
from trainshed.config.loading import load_config
from trainshed.errors import InputError

PAINTER = {
    "conf/model/painter.yaml": "_target_: on_generator.painter\n",
    "conf/recipe/train/paint.yaml": """\
defaults: [unet, override /model: painter]
data: {image_size: 8, channels: 3, val_share: 0.2}
train: {epochs: 8, batch_size: 8, lr: 0.15, label_dropout: 0.2}
evaluate: {judge: colours, samples: 30, steps: 4, guidance: 1.5}
register: {min_examples: 10}
""",
}


@pytest.fixture(scope="module")
def _painted_once(_trained_once, tmp_path_factory, prefect_url):
    root = shutil.copytree(_trained_once[0], tmp_path_factory.mktemp("painted"), dirs_exist_ok=True)
    write_files(root, PAINTER)
    for module in ("on_generator.py", "on_worker.py"):
        shutil.copy(REPOSITORY / "tests/helpers" / module, root)
    with pytest.MonkeyPatch.context() as patch, forked_workers():
        patch.setenv("TRAINSHED_HOME", str(root / "home"))
        return root, Project(root, prefect_url).run(recipe="train/paint")


@pytest.fixture
def painted(_painted_once, tmp_path, prefect_url):
    root, summary = _painted_once
    shutil.copytree(root, tmp_path, dirs_exist_ok=True)
    return Project(tmp_path, prefect_url, first=summary)


def colour_of(file):
    image = Image.open(io.BytesIO(file))
    assert (image.format, image.size) == ("PNG", (8, 8))
    return list(COLOURS)[np.asarray(image).mean(axis=(0, 1)).argmax()]


def test_it_learns_and_is_judged_beside_its_baselines(painted, _trained_once):
    summary, run = painted.first, painted.first["mlflow_run_id"]
    metrics = summary["metrics"]
    assert metrics["test_loss"] < metrics["baseline_loss"]
    assert metrics["test_judge_accuracy"] == 1
    assert metrics["real_judge_accuracy"] == _trained_once[1]["metrics"]["test_accuracy"]
    assert metrics["baseline_judge_accuracy"] == 1 / 3
    assert (summary["model"]["name"], summary["model"]["promoted"]) == ("paint", True)
    assert painted.mlflow.get_run(run).data.tags["evaluate.judge"] == "colours/1"
    for name in ("samples", "curves"):
        assert painted.artifact(run, f"evaluate/{name}.png").startswith(b"\x89PNG")


def test_evaluate_is_keyed_by_the_judges_version_and_not_its_spelling(painted):
    def plan(*overrides):
        return painted.run(*overrides, recipe="train/paint", dry_run=True)

    def is_cached(*overrides):
        return "evaluate" not in ran(plan(*overrides))

    assert is_cached()
    first = painted.mlflow.get_model_version("colours", "1")
    painted.mlflow.create_model_version("colours", first.source)
    assert is_cached()
    painted.mlflow.set_registered_model_alias("colours", "champion", "2")
    assert ran(plan())[0] == "evaluate"
    assert '"colours/1" to "colours/2"' in task(plan(), "evaluate")["reason"]
    assert is_cached("evaluate.judge=colours/1")
    with pytest.raises(InputError, match=r"judge=colors: There is no registered model colors. Did you mean"):
        plan("evaluate.judge=colors")
    with pytest.raises(InputError, match=r"judge=paint: It is not a classifier.* label, seed"):
        plan("evaluate.judge=paint")


def test_the_gate_compares_losses_at_the_same_noise_and_only_on_the_same_pixels(painted):
    worse = painted.run("train.epochs=1", "evaluate.judge=null", recipe="train/paint")
    gate = worse["model"]["gate"]
    assert gate["champion_score"] == pytest.approx(painted.first["metrics"]["test_loss"])
    assert gate["challenger_score"] == pytest.approx(worse["metrics"]["test_loss"])
    assert gate["interval"][1] < 0
    assert set(worse["metrics"]) == {"test_loss", "baseline_loss"}
    resized = painted.run("train.epochs=0", "data.image_size=4", "evaluate.judge=null", recipe="train/paint")
    assert "another data.image_size" in resized["model"]["verdict"]
    assert painted.aliases("paint")["champion"] == 1


def test_predict_saves_images_and_the_served_model_draws_the_same(painted, tmp_path, capsys, home):
    done = command(capsys, "predict", "paint", "blue,red", "--count", 2, "--seed", 7)
    rows = list(map(json.loads, done.stdout.splitlines()))
    assert [(row["label"], row["seed"]) for row in rows] == [("blue", 7), ("blue", 8), ("red", 7), ("red", 8)]
    assert rows[0]["file"] == str(home / "drawn" / "paint-1" / "blue-7.png")
    files = [(home / row["file"]).read_bytes() for row in rows]
    assert list(map(colour_of, files)) == ["blue", "blue", "red", "red"]
    assert len(set(files)) == 4

    with serving("paint", tmp_path) as post:
        (served,) = post({"dataframe_records": [{"label": "red", "seed": 8}]})
    assert base64.b64decode(served["image"]) == files[3]

    assert command(capsys, "predict", "paint", "--output", tmp_path / "all.csv").stdout == ""
    header, blue, *_ = (tmp_path / "all.csv").read_text().splitlines()
    assert (header, blue) == ("label,seed,file,error", f"blue,0,{tmp_path / 'all' / 'blue-0.png'},")
    assert len(list((tmp_path / "all").iterdir())) == 3


def test_options_for_another_kind_of_model_are_refused(painted, capsys):
    for arguments, message in [
        (["paint", "--probabilities"], "--probabilities does not apply"),
        (["paint", "--question", "Why?"], "answers no questions"),
        (["colours", painted.photos, "--seed", 0], "--seed does not apply"),
    ]:
        done = command(capsys, "predict", *arguments)
        assert (done.returncode, message in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        ("train/mnist", ["evaluate.judge=mnist"], "evaluate is not a setting of train/mnist"),
        ("train/mnist", ["model=unet"], "generates images, as in train/unet. .* classifies images"),
        ("train/unet", ["model=convnet"], "needs a model that generates images"),
        ("train/jets", ["model=mlp"], "needs a model that classifies jets"),
        ("train/unet", ["data.image_size=30"], "multiple of 4, such as 32"),
        ("train/unet", ["guidance=3"], r"Did you mean evaluate\.guidance"),
        ("train/unet", ["evaluate.judge_range=[1,1]"], "black and white"),
        ("train/unet", ["register.metric=accuracy"], "test_loss"),
        (
            "search/images",
            ["search.recipe=unet", "search.space=null", "evaluate.steps=2,4"],
            "no trial reads it",
        ),
    ],
)
def test_settings_that_do_not_fit_are_refused(recipe, overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(recipe, overrides)
