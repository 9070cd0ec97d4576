import json
import shutil

import pytest

from support import command, ran
from trainshed import RunError, serving
from trainshed.cache.digests import file_digest
from trainshed.problems.packaging import Packaging, predictor_files


def test_a_model_that_does_not_beat_the_baseline_is_registered_with_a_warning_and_no_alias(project):
    # With one class in the test split, the baseline is perfect.
    for colour in ("green", "blue"):
        shutil.move(project.photos / "val" / colour, project.root / colour)
    summaries = [project.run("register.name=fresh") for _ in ("evaluated", "cached")]
    assert ran(summaries[1]) == []
    for summary in summaries:
        assert any("does not beat the baseline" in warning for warning in summary["warnings"])
    assert (project.versions("fresh"), project.aliases("fresh")) == ([1], {})

    shutil.move(project.root / "green", project.photos / "val" / "green")
    assert project.run("register.name=fresh", "seed=1")["model"]["promoted"]
    assert project.aliases("fresh") == {"champion": 2}


def test_a_deleted_registered_model_comes_back_from_the_cache(project):
    project.run()
    project.mlflow.delete_registered_model("colours")
    summary = project.run()
    assert ran(summary) == ["register"]
    assert project.aliases() == {"champion": 1}


def test_a_version_whose_run_died_before_the_verdict_is_decided_by_the_next(project):
    project.mlflow.delete_registered_model_alias("colours", "champion")
    project.mlflow.delete_model_version_tag("colours", "1", "trainshed.verdict")
    assert project.run()["model"]["promoted"]
    assert (project.versions(), project.aliases()) == ([1], {"champion": 1})


def test_an_alias_that_a_user_removed_stays_removed(project):
    project.mlflow.delete_registered_model_alias("colours", "champion")
    assert not project.run()["model"]["promoted"]
    assert project.aliases() == {}


def test_the_model_has_the_digests_of_its_examples(project):
    seen = json.loads((project.model_folder() / "data/served/examples.json").read_text())
    assert {*seen["train"], *seen["val"]} == set(map(file_digest, project.photos.glob("train/*/*")))


def test_a_deleted_run_experiment_or_version_heals_from_the_cache(project):
    mlflow = project.mlflow
    mlflow.delete_run(project.first["mlflow_run_id"])
    mlflow.delete_experiment(mlflow.get_experiment_by_name("train/colours").experiment_id)
    mlflow.delete_model_version("colours", "1")
    summary = project.run()
    assert ran(summary) == ["register"]
    assert project.aliases() == {"champion": summary["model"]["version"]}
    assert len(mlflow.get_metric_history(summary["mlflow_run_id"], "val_loss")) == 3


def test_a_version_whose_files_are_gone_gets_them_back(project):
    project.run("register.name=tidied")
    folder = project.model_folder("tidied")
    files = sorted(folder.rglob("*"))
    shutil.rmtree(folder)  # As `mlflow gc` does, once the run's model is deleted.
    assert ran(project.run("register.name=tidied")) == ["register"]
    assert sorted(folder.rglob("*")) == files
    assert (project.versions("tidied"), project.aliases("tidied")) == ([1], {"champion": 1})


def test_a_loss_that_is_not_finite_registers_nothing(project):
    with pytest.raises(RunError, match="The loss became"):
        project.run("train.lr=1e30", "train.optimizer=sgd")
    assert project.versions() == [1]


def test_a_mended_predictor_reaches_the_champion_and_a_comment_makes_no_version(project, monkeypatch, capsys):
    code = shutil.copytree(serving.__path__[0], project.root / "serving")
    monkeypatch.setattr(Packaging, "files", property(lambda _: predictor_files(code / "images.py")))

    def run_with(old, new):
        source = (code / "images.py").read_text()
        assert old in source
        (code / "images.py").write_text(source.replace(old, new))
        return project.run()

    assert ran(run_with("load = Predictor", "load = Predictor  # For MLflow.")) == ["register"]
    assert ran(run_with("(content: bytes) -> bytes", "(\n    content,\n)")) == []
    assert project.versions() == [1]

    mended = run_with("holds no readable image", "is no image")
    assert (ran(mended), mended["model"]["promoted"], project.aliases()) == (
        ["evaluate", "register"],
        True,
        {"champion": 2},
    )
    assert "the same weights and a new predictor" in mended["model"]["verdict"]
    (project.root / "noise.png").write_bytes(b"noise")
    assert "is no image" in command(capsys, "predict", "colours", project.root / "noise.png").stderr

    broken = run_with("np.stack(pixels)", "255 - np.stack(pixels)")
    assert (broken["model"]["promoted"], project.aliases()) == (False, {"champion": 2, "challenger": 3})
