"""`trainshed status`. Its schedules under a real `trainshed up` are in tests/deployments/test_up.py."""

import json
import shutil
from contextlib import suppress

import pytest

from support import command, free_port, write_classes, write_files
from trainshed import InputError
from trainshed.config.composition import model_name
from trainshed.gate.records import Health, Verdict, VerdictBasis
from trainshed.tracking.registry import find_registry
from trainshed.tracking.run import RECORD_TAG, starting_run


@pytest.fixture
def status(capsys):
    def of(name):
        done = command(capsys, "status", name, "--json")
        assert done.returncode == 0, done.stderr
        [model] = json.loads(done.stdout)["models"]
        return model

    return of


def outcomes(model):
    return [(run["outcome"], run["version"]) for run in model["runs"]]


def swap_red_and_green(photos):
    for split in ("train", "val"):
        aside = (photos / split / "red").rename(photos / "aside")
        (photos / split / "green").rename(photos / split / "red")
        aside.rename(photos / split / "green")


def test_an_accident_shows_until_a_person_decides_or_it_is_mended(project, status, capsys):
    write_classes(project.photos / "val", 12, first_seed=100)
    swap_red_and_green(project.photos)
    runs = [project.mlflow.get_run(project.run()["mlflow_run_id"]) for _ in range(2)]
    assert [run.info.run_name for run in runs] == [
        "colours: held v2, champion degraded",
        "colours: v2 still held, champion degraded",
    ]
    assert project.artifact(runs[0].info.run_id, "history.png").startswith(b"\x89PNG")
    assert len(list(project.root.glob("home/cache/history/*"))) == 2  # The cached night plotted none.

    model = status("colours")
    assert outcomes(model) == [("still held", 2), ("held", 2), ("promoted", 1)]
    assert (model["runs"][0]["reasons"], model["runs"][1]["data"]["relabelled"]) == ({}, 38)
    assert [(each["version"], each["event"]) for each in model["scores"]] == [
        (1, "promoted"),
        (1, "degraded"),
    ]
    assert (model["held"]["version"], model["champion"]["health"]["degraded"]) == (2, True)
    page = " ".join(command(capsys, "status", "colours").stdout.split())
    for text in [
        "DEGRADED from",
        "- 19 of class red's 19 examples have changed label, to green",
        "Mend the cause and run again, or accept it: trainshed promote colours 2",
        f"trained: {model['runs'][1]['reasons']['train']}",
        "24 added, 0 removed, 38 relabelled",
    ]:
        assert text in page
    row = command(capsys, "status").stdout.splitlines()[1]
    assert row.startswith("colours") and "DEGRADED" in row and "v2 still held" in row

    # A person accepts it, and goes back. It was their choice, so it waits for nobody.
    shutil.copy(project.root / "home/mlflow.db", project.root / "undecided.db")
    for version in (2, 1):
        command(capsys, "promote", "colours", version)
        assert status("colours")["held"] is None
    assert [each["event"] for each in status("colours")["scores"]][2:] == ["promoted by hand"] * 2

    shutil.copy(project.root / "undecided.db", project.root / "home/mlflow.db")
    assert status("colours")["held"]
    assert "challenger, held" in command(capsys, "models").stdout
    swap_red_and_green(project.photos)
    for file in project.photos.glob("val/*/*.png"):
        if int(file.stem) >= 104:
            file.unlink()
    project.run()
    mended = status("colours")
    assert (mended["held"], mended["champion"]["health"]["degraded"]) == (None, False)
    assert outcomes(mended)[0] == ("no new version", 1)
    assert "challenger, was held" in command(capsys, "models").stdout
    audited = command(capsys, "audit", "colours")
    assert audited.returncode == 0 and "colours/2" not in audited.stdout + audited.stderr


def test_a_name_with_only_failed_and_killed_runs_is_found_in_every_recipe(project, status, capsys):
    (project.root / "no\x1b[2Jthing").mkdir()
    with pytest.raises(InputError):
        project.run("register.name=birds", f"data.source={project.root}/no\x1b[2Jthing")
    with suppress(KeyboardInterrupt), starting_run("search/birds", "birds") as run:
        for each in (run, run.start_child("1", "trial 1")):
            each.log_params({"register.name": "birds"})
        assert outcomes(status("birds"))[0] == ("running", None)
        raise KeyboardInterrupt
    model = status("birds")
    assert [(run["outcome"], run["recipe"]) for run in model["runs"]] == [
        ("killed", "search/birds"),
        ("failed", "train/colours"),
    ]
    assert (model["champion"], model["scores"], "prepare" in model["runs"][1]["reasons"]) == (None, [], True)
    names = [project.mlflow.get_run(each.id).info.run_name for each in (run, run.children["1"])]
    assert names == ["birds: killed", "trial 1"]

    project.mlflow.set_tag(run.id, "error", "\x1b[2J at https://zoe:a-long-secret@example.org/birds.zip")
    page = command(capsys, "status", "birds").stdout
    assert r"error: \x1b[2J at https://***@example.org" in page and "\x1b" not in page
    assert "a-long-secret" not in str(status("birds"))
    assert [line.split()[0] for line in command(capsys, "status").stdout.splitlines()[1:3]] == [
        "birds",
        "colours",
    ]


def test_a_run_with_no_recorded_outcome_is_read_from_its_tags(project, status, capsys):
    project.mlflow.delete_tag(project.first["mlflow_run_id"], RECORD_TAG)
    [run] = status("colours")["runs"]
    assert (run["outcome"], run["version"], run["reasons"]["train"]) == ("promoted", 1, "")
    for name in ("colors", "it's"):
        done = command(capsys, "status", name)
        assert done.returncode == 2 and done.stderr.startswith(f"error: There is no model {name}.")
        assert "colours" in done.stderr


def test_a_promotion_stays_in_the_history_when_its_version_is_decided_again(project, status):
    registry = find_registry("colours")
    before, version = status("colours")["scores"], registry.version(1)
    registry.client.delete_registered_model_alias("colours", "champion")
    later = VerdictBasis(champion=None, data="", health=Health(data="", metric="test_accuracy", score=0.1))
    assert registry.apply_verdict(version, Verdict(None, "not promoted"), later)
    assert status("colours")["scores"] == before != []


@pytest.mark.slow
def test_an_empty_home_says_how_to_start_whatever_is_wrong_with_prefect(home, capsys):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    write_files(home, {"prefect/prefect.db": "not a database"})
    with temporary_settings({PREFECT_API_URL: f"http://zoe:a-long-secret@127.0.0.1:{free_port()}/api"}):
        done = command(capsys, "status")
    assert done.returncode == 0 and "Start with: trainshed run train/digits" in done.stdout
    assert done.stderr.count("could not be read") == 2 and "a-long-secret" not in done.stderr


@pytest.mark.parametrize(
    ("recipe", "overrides", "name"),
    [
        ("train/digits", [], "digits"),
        ("train/own", ["data.source=${oc.env:UNSET_HERE}"], "pets"),
        ("train/own", ["model=mistyped"], "pets"),
        ("train/own", ["register.name=seed-${seed}", "seed=3"], "seed-3"),
        ("train/gone", ["register.name=birds"], "birds"),
        ("search/images", ["search.recipe=digits", "train.lr=1e-3,3e-3"], "digits"),
        ("benchmark/towers", [], None),
    ],
)
def test_a_schedule_belongs_to_the_name_that_its_recipe_and_overrides_give(tmp_path, recipe, overrides, name):
    write_files(tmp_path, {"recipe/train/own.yaml": "defaults: [digits]\nregister: {name: pets}\n"})
    assert model_name(recipe, overrides, str(tmp_path)) == name
