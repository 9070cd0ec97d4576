"""What a release stored opens, whole, with today's code. No change may weaken these tests."""

import base64
import itertools
import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image

import trainshed
from forking import forked_workers
from kernels_run import log_kernels, slow_convolutions
from support import command, serving
from trainshed.cli.predict import PREDICT_BATCH
from trainshed.deployments.queries import client_for
from trainshed.tracking.registry import find_registry
from trainshed.tracking.versions import DIGEST_TAG
from trainshed.workers.group import Workers

RECIPES = {
    "colours": "train/colours",
    "particles": "train/particles",
    "paint": "train/paint",
    "riddles": "finetune/riddles",
}


def workers_for(name):
    return forked_workers("torch" if name == "riddles" else "keras")


def test_its_versions_are_listed_as_the_release_listed_them(released, capsys):
    listed = json.loads(command(capsys, "models", "--json").stdout)["versions"]
    for now, then in zip(listed, released.said["versions"], strict=True):
        gate = then.pop("gate")
        assert now.items() >= then.items()
        assert (now["gate"] or {}).items() >= (gate or {}).items()
    champions = {row["name"]: row["version"] for row in listed if "champion" in row["aliases"]}
    assert champions == {"colours": 2, "particles": 1, "paint": 1, "riddles": 1}
    assert [(row["name"], row["version"]) for row in listed if row["promoted_by_hand"]] == [("colours", 2)]


@pytest.mark.parametrize("name", RECIPES)
def test_its_champions_predict_what_they_did(released, name, tmp_path, capsys):
    arguments, expected = released.said["predictions"][name]
    with workers_for(name):
        done = command(capsys, "predict", name, *arguments, "--output", tmp_path / "now.jsonl")
    assert done.returncode == 0, done.stderr
    for line, then in zip((tmp_path / "now.jsonl").read_text().splitlines(), expected, strict=True):
        now, then = json.loads(line), dict(then)
        if "file" in then:
            images = [np.asarray(Image.open(file), int) for file in (then.pop("file"), now["file"])]
            assert np.abs(images[0] - images[1]).max() <= 1
        assert {key: now[key] for key in then} == pytest.approx(then, abs=1e-5)


def test_its_models_take_a_lone_row_past_onednns_reference_kernel(released, tmp_path, monkeypatch):
    log_kernels(monkeypatch)
    image = next(released.project.photos.rglob("*.png")).read_bytes()
    for name, row in {"colours": {"image": image}, "paint": {"label": "red", "seed": 0}}.items():
        (scratch := tmp_path / name).mkdir()
        folder = find_registry(name).fetch(1, scratch).folder
        with closing(Workers(scratch / "worker.log")) as workers:
            [answer] = workers.any().call(PREDICT_BATCH, folder=folder, rows=[row])
        assert "error" not in answer
        assert slow_convolutions((scratch / "worker.log").read_text()) == []


def test_its_champion_is_served(released, tmp_path, capsys):
    command(capsys, "models")  # Any command tells MLflow where the home is now.
    _, expected = released.said["predictions"]["colours"]
    images = [{"image": base64.b64encode(Path(row["input"]).read_bytes()).decode()} for row in expected]
    with serving("colours", tmp_path) as ask:
        answers = ask({"dataframe_records": images})
    for now, then in zip(answers, expected, strict=True):
        assert now["label"] == then["label"]
        assert now["probability"] == pytest.approx(then["probability"], abs=1e-5)


@pytest.mark.parametrize("name", RECIPES)
def test_its_champions_beat_an_untrained_model_at_the_gate(released, name):
    (champion,) = (
        row for row in released.said["versions"] if row["name"] == name and row["aliases"] == ["champion"]
    )
    with workers_for(name), released.project.connected():
        model = trainshed.run(RECIPES[name], ["train.epochs=0"], config_dir="conf")["model"]
    assert (model["promoted"], model["champion"]) == (False, champion["version"])
    assert model["gate"]["champion_score"] == pytest.approx(champion["score"], abs=1e-3)
    assert model["gate"]["gain"] < 0


def test_its_promotion_by_hand_holds_when_the_overruled_training_is_repeated(released):
    project = released.project
    project.mlflow.set_model_version_tag("colours", "1", DIGEST_TAG, "weights that an upgrade has changed")
    with project.connected():
        model = trainshed.run("train/colours", ["register.policy=not_worse"], config_dir="conf")["model"]
    assert "repeats the training of version 1" in model["verdict"]
    assert project.aliases()["champion"] == 2


@pytest.mark.parametrize(
    ("folders", "reason"),
    [
        (
            {"red": "red", "green": "green"},
            "class blue has no training examples, and 15 of the champion's 45 are gone",
        ),
        ({"red": "green", "green": "red", "blue": "blue"}, "class red seems to hold something else now"),
    ],
)
def test_its_champion_is_guarded_against_damaged_data(released, folders, reason, tmp_path):
    for split, (old, new) in itertools.product(("train", "val"), folders.items()):
        shutil.copytree(released.project.photos / split / old, tmp_path / "photos" / split / new)
    overrides = [f"data.source={tmp_path / 'photos'}", "register.policy=not_worse"]
    with released.project.connected():
        model = trainshed.run("train/colours", overrides, config_dir="conf")["model"]
    assert (model["champion"], reason in " ".join(model["held"])) == (2, True), model["held"]


def test_status_shows_its_runs_and_its_champions(released, capsys):
    [model] = json.loads(command(capsys, "status", "particles", "--json").stdout)["models"]
    assert (model["champion"]["version"], model["runs"][-1]["outcome"]) == (1, "promoted")


def test_up_keeps_its_schedules_and_shows_its_runs(released):
    with released.up() as (api, mlflow), client_for(api) as client:
        schedules = client.read_deployment_by_name("train/colours").schedules
        kept = {"id", "slug", "active", "schedule", "parameters"}
        assert {str(each.id): each.model_dump(mode="json", include=kept) for each in schedules} == {
            each["id"]: {key: each[key] for key in kept} for each in released.said["schedules"]
        }
        assert {each.slug for each in schedules} == {"nightly.yaml", None}
        finished = [run for run in client.read_flow_runs() if run.state.is_completed()]
        assert len(finished) == len(released.said["runs"])
        for summary in released.said["runs"]:
            run = {"run_id": summary["mlflow_run_id"]}
            logged = requests.get(f"{mlflow}/api/2.0/mlflow/runs/get", run).json()["run"]["data"]["metrics"]
            assert {each["key"]: each["value"] for each in logged}.items() >= summary["metrics"].items()
            stored = requests.get(f"{mlflow}/get-artifact", run | {"path": "evaluate/result.json"}).json()
            assert stored["result"]["metrics"] == summary["metrics"]
