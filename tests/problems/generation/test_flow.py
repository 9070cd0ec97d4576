"""What is particular to generators in the train flow. ../test_contract.py has what every problem promises."""

import json

import pytest

from projects import GenerationProject, colour_of
from support import Project, command, ran, task
from trainshed.config.loading import load_config
from trainshed.errors import InputError


@pytest.fixture(scope="module")
def project_class():
    return GenerationProject


def test_the_evaluator_scores_its_samples_beside_real_images_and_chance(project, trained):
    summary, run = project.first, project.first["mlflow_run_id"]
    metrics = summary["metrics"]
    assert metrics["test_judge_accuracy"] == 1
    assert metrics["real_judge_accuracy"] == trained(Project).first["metrics"]["test_accuracy"]
    assert metrics["baseline_judge_accuracy"] == 1 / 3
    assert project.mlflow.get_run(run).data.tags["evaluate.judge"] == "colours/1"
    for name in ("samples", "curves"):
        assert project.artifact(run, f"evaluate/{name}.png").startswith(b"\x89PNG")


def test_evaluate_is_keyed_by_the_evaluators_version_and_not_its_spelling(project):
    def plan(*overrides):
        return project.run(*overrides, dry_run=True)

    def is_cached(*overrides):
        return "evaluate" not in ran(plan(*overrides))

    assert is_cached()
    first = project.mlflow.get_model_version("colours", "1")
    project.mlflow.create_model_version("colours", first.source)
    assert is_cached()
    project.mlflow.set_registered_model_alias("colours", "champion", "2")
    assert ran(plan())[0] == "evaluate"
    assert '"colours/1" to "colours/2"' in task(plan(), "evaluate")["reason"]
    assert is_cached("evaluate.judge=colours/1")
    with pytest.raises(InputError, match=r"judge=colors: There is no registered model colors. Did you mean"):
        plan("evaluate.judge=colors")
    with pytest.raises(InputError, match=r"judge=paint: It is not a classifier.* label, seed"):
        plan("evaluate.judge=paint")


def test_the_gate_compares_losses_only_on_the_same_pixels(project):
    resized = project.run("train.epochs=0", "data.image_size=4", "evaluate.judge=null")
    assert set(resized["metrics"]) == {"test_loss", "baseline_loss"}
    assert "another data.image_size" in resized["model"]["verdict"]
    assert project.aliases("paint")["champion"] == 1


def test_predict_saves_an_image_for_each_label_and_seed(project, tmp_path, capsys, home):
    done = command(capsys, "predict", "paint", "blue,red", "--count", 2, "--seed", 7)
    rows = list(map(json.loads, done.stdout.splitlines()))
    assert [(row["label"], row["seed"]) for row in rows] == [("blue", 7), ("blue", 8), ("red", 7), ("red", 8)]
    assert rows[0]["file"] == str(home / "drawn" / "paint-1" / "blue-7.png")
    files = [(home / row["file"]).read_bytes() for row in rows]
    assert list(map(colour_of, files)) == ["blue", "blue", "red", "red"]
    assert len(set(files)) == 4

    assert command(capsys, "predict", "paint", "--output", tmp_path / "all.csv").stdout == ""
    header, blue, *_ = (tmp_path / "all.csv").read_text().splitlines()
    assert (header, blue) == ("label,seed,file,error", f"blue,0,{tmp_path / 'all' / 'blue-0.png'},")
    assert len(list((tmp_path / "all").iterdir())) == 3


def test_options_for_another_kind_of_model_are_refused(project, capsys):
    for arguments, message in [
        (["paint", "--probabilities"], "--probabilities does not apply"),
        (["paint", "--question", "Why?"], "answers no questions"),
        (["colours", project.photos, "--seed", 0], "--seed does not apply"),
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
