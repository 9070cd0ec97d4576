"""Whole runs on data that has had an accident."""

import json
import uuid

import pytest
import requests

from support import PROJECT_FILES, command, eventually, ran, task, write_classes, write_image
from trainshed.data.manifest import MANIFEST, Manifest
from trainshed.gate.records import Health
from trainshed.tracking.registry import find_registry


@pytest.fixture
def nightly(project):
    """Runs the project under a name of its own, so that its events are its own, with a first champion."""
    name = f"pets-{uuid.uuid4().hex[:8]}"

    def run(*overrides):
        return project.run(f"register.name={name}", "register.policy=not_worse", "train.epochs=8", *overrides)

    def events(kind):
        wanted = {
            "event": {"name": [f"trainshed.model.{kind}"]},
            "resource": {"id": [f"trainshed.model.{name}"]},
        }
        found = requests.post(f"{project.prefect_url}/events/filter", json={"filter": wanted}).json()
        return [event["payload"] for event in found["events"]]

    run.name, run.events = name, events
    assert run()["model"]["promoted"]
    return run


def swap(first, second):
    aside = first.rename(first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


def test_a_vanished_class_is_held_until_a_person_accepts_it(project, nightly, capsys):
    for split in ("train", "val"):
        (project.photos / split / "blue").rename(project.root / split)
    summary = nightly()
    model, data, reason = summary["model"], summary["data"], "class blue had 19 examples, and has none"
    assert (model["promoted"], model["held"]) == (False, [reason])
    assert project.aliases(nightly.name) == {"champion": 1, "challenger": 2}
    assert (data["added"], data["removed"], data["relabelled"], sum(data["sizes"].values())) == (0, 19, 0, 38)
    assert data["by_class"] == {"blue": {"added": 0, "removed": 19, "relabelled": 0}}
    table = json.loads(project.artifact(summary["mlflow_run_id"], "validate/changes.table.json"))
    assert ["removed", "train/blue/0.png"] in [row[:2] for row in table["data"]]
    [event] = eventually(lambda: nightly.events("held"))
    assert event == {"name": nightly.name, "version": 2, "champion_version": 1, "reasons": [reason]}

    again = nightly()
    assert (ran(again), again["model"]["held"], again["data"]) == ([], [reason], data)
    command(capsys, "promote", nightly.name, 2)
    accepted = nightly()
    assert (accepted["model"]["champion"], accepted["model"]["held"], accepted["data"]["removed"]) == (
        2,
        [],
        0,
    )
    assert "Against the data" not in " ".join(accepted["warnings"])

    for split in ("train", "val"):
        (project.root / split).rename(project.photos / split / "blue")
    restored, lack = nightly(), "does not know blue, the class of 4 test example(s)"
    assert (restored["model"]["champion"], lack in " ".join(restored["warnings"])) == (2, True)
    assert lack in command(capsys, "status", nightly.name).stdout


def test_swapped_classes_are_held_and_degrade_the_champion_until_they_are_mended(project, nightly, capsys):
    write_classes(project.photos / "val", 12, first_seed=100)

    def swap_folders():
        for split in ("train", "val"):
            swap(project.photos / split / "red", project.photos / split / "green")

    swap_folders()
    summary = nightly()
    assert "19 of class red's 19 examples have changed label, to green" in summary["model"]["held"]
    assert (summary["model"]["champion"], summary["data"]["relabelled"]) == (1, 38)
    assert "test_accuracy has gone from 1.0000 to 0.3333" in " ".join(summary["warnings"])
    [event] = eventually(lambda: nightly.events("degraded"))
    assert (event["version"], event["reference"], event["score"]) == (1, 1, pytest.approx(1 / 3))
    assert "test_accuracy 1.0000, degraded to 0.3333" in command(capsys, "models", nightly.name).stdout

    swap_folders()
    mended = nightly()
    assert (mended["model"]["version"], mended["model"]["champion"]) == (1, 1)
    assert "degraded" not in " ".join(mended["warnings"])
    history = find_registry(nightly.name).version(1).score_history
    assert [(round(each.score, 2), each.examples) for each in history] == [(1, 12), (0.33, 36), (1, 36)]

    swap_folders()
    assert nightly("register.max_relabelled=1")["model"]["promoted"]


def test_when_the_data_goes_back_the_earlier_version_is_compared_again(project, nightly, capsys):
    added = [write_image(project.photos / f"train/red/new{seed}.png", seed=seed) for seed in (50, 51, 52)]
    healthy = nightly()
    assert (healthy["model"]["promoted"], healthy["model"]["held"], healthy["data"]["added"]) == (True, [], 3)
    assert ran(nightly()) == []
    for file in added:
        file.unlink()
    back = nightly()
    assert (back["model"]["version"], back["model"]["gate"]["champion_version"]) == (1, 2)
    assert (back["model"]["promoted"], task(back, "train")["cached"]) == (True, True)

    project.mlflow.set_registered_model_alias(nightly.name, "champion", "2")  # As in MLflow's UI.
    assert nightly()["model"]["champion"] == 2
    command(capsys, "promote", nightly.name, 1)
    command(capsys, "promote", nightly.name, 2)
    write_image(project.photos / "val/red/new.png", seed=53)
    assert nightly()["model"]["champion"] == 2


def test_a_model_that_answers_only_where_it_was_trained_is_held(project):
    code = PROJECT_FILES["own_model.py"].replace(
        "return 2 * features",
        "return tf.ensure_shape(tf.py_function(lambda x: 2 * x, [features], tf.float32), features.shape)",
    )
    (project.root / "own_model.py").write_text(f"import tensorflow as tf\n{code}")
    model = project.run("register.name=fresh")["model"]
    [reason] = model["held"]
    assert reason.startswith("in a new process, it does not load and answer its own input example")
    assert project.aliases("fresh") == {"challenger": 1}


def test_a_version_keeps_its_manifest_and_no_name_of_a_file_travels_with_it(project, tmp_path):
    manifest = Manifest.read(find_registry("colours").fetch(1, tmp_path).folder / MANIFEST)
    assert (len(manifest.rows), manifest.classes) == (57, ["blue", "green", "red"])
    assert {(row.name, row.group) for row in manifest.rows} == {("", "")}


def test_a_long_score_history_is_kept_whole_in_few_tags(project):
    registry = find_registry("colours")
    for night in range(50):
        registry.record_health(1, Health(data=f"{night:064}", metric="test_accuracy", score=night / 50))
    assert [each.score for each in registry.version(1).score_history[1:]] == [each / 50 for each in range(50)]
    assert sum("trainshed" in key for key in project.mlflow.get_model_version("colours", "1").tags) <= 8


def test_a_class_name_with_a_line_separator_does_not_break_the_score_history(project):
    health = Health(data="", metric="test_accuracy", unknown_classes="a\u2028b\x85c\nd")
    find_registry("colours").record_health(1, health)
    assert find_registry("colours").version(1).last_health == health


def test_a_reason_compares_with_the_last_run_of_the_same_name(project):
    project.run("register.name=other", "train.epochs=1")
    planned = project.run("train.lr=0.02", dry_run=True)
    assert task(planned, "train")["reason"] == "train.lr changed from 0.01 to 0.02"
