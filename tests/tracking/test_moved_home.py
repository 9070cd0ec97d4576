"""A home works where it is. The fixture `project` has a copy of one, whose original stays in its place."""

import shutil
import sqlite3
from contextlib import closing

from support import command, ran


def predicts(project, capsys, model="colours"):
    return command(capsys, "predict", model, project.photos / "val/red").stdout.count('"label"') == 4


def test_a_copy_leaves_its_original_alone(project, original_project, home):
    original = original_project.root / "home"
    before = sorted(original.rglob("*"))
    project.run("seed=1")
    assert sorted(original.rglob("*")) == before
    for version in project.mlflow.search_model_versions("name = 'colours'"):
        assert version.source.startswith(f"{home.as_uri()}/artifacts/")
    assert len(list(home.glob("artifacts/**/MLmodel"))) == 2


def test_a_backup_is_restored_elsewhere_and_moved_again(project, home, tmp_path, monkeypatch, capsys):
    project.run()
    restored = tmp_path / "artifacts/zoë's 100% home_1"
    shutil.copytree(home / "artifacts", restored / "artifacts")
    shutil.copy(home / "mlflow.db", restored)
    shutil.rmtree(home)
    monkeypatch.setenv("TRAINSHED_HOME", str(restored))
    assert project.artifact(project.first["mlflow_run_id"], "evaluate/curves.png").startswith(b"\x89PNG")

    monkeypatch.setenv("TRAINSHED_HOME", str(restored.rename(tmp_path / "moved")))
    summary = project.run("seed=1")
    assert (summary["model"]["gate"]["champion_version"], "train" in ran(summary)) == (1, True)
    assert predicts(project, capsys, "colours/1") and predicts(project, capsys, "colours/2")
    assert not home.exists() and not restored.exists()


def test_a_model_that_was_stored_at_the_former_place_is_copied_in(project, home, capsys):
    (models,) = home.glob("artifacts/train/colours/models")
    shutil.rmtree(models)
    assert predicts(project, capsys)
    assert len(list(models.rglob("MLmodel"))) == 1


def test_an_experiment_that_a_user_placed_elsewhere_stays_there(project, home, tmp_path):
    elsewhere = (tmp_path / "big disk/artifacts/train/digits").as_uri()
    project.mlflow.create_experiment("train/digits", elsewhere)
    assert project.mlflow.get_experiment_by_name("train/digits").artifact_location == elsewhere


def test_no_column_keeps_the_former_place(project, original_project, home):
    """So a column that a later MLflow adds is noticed."""
    assert project.versions() == [1]
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        assert (original_project.root / "home").as_uri() not in "".join(database.iterdump())
