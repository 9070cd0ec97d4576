"""The projects in examples/. Those with a problem of their own run from an installed wheel."""

import json
import os
import re
import runpy
import shutil
import signal

import pytest

from support import (
    REPOSITORY,
    STARTUP,
    command,
    eventually,
    finish,
    free_port,
    ran,
    start,
    summary_of,
    task,
    write_files,
)
from trainshed.deployments.queries import client_for

EXAMPLE = REPOSITORY / "examples" / "shapes"
OWN_PROBLEMS = ["churn", "heating", "tickets"]


def test_a_copy_of_the_example_learns_and_is_registered(project, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "copy"))
    runpy.run_path("make_shapes.py", run_name="__main__")
    with project.connected():
        done = command(capsys, "run", "train/shapes", "--config-dir", "conf", "--json")
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert summary["metrics"]["test_accuracy"] > 0.9 > 0.5 > summary["metrics"]["baseline_accuracy"]
    assert summary["warnings"] == []
    assert project.aliases("shapes") == {"champion": 1}


def test_the_page_shows_the_examples_files_as_they_are():
    page = (REPOSITORY / "docs/how-to/custom-models.md").read_text()
    shown = dict(re.findall(r"`(\S+)`:\n\n```(?:python|yaml)\n(.*?)```", page, re.DOTALL))
    files = [EXAMPLE / "my_models.py", *EXAMPLE.rglob("*.yaml")]
    assert shown == {str(file.relative_to(EXAMPLE)): file.read_text() for file in files}


@pytest.mark.parametrize("name", OWN_PROBLEMS)
def test_each_problem_is_short(name):
    assert sum(len(file.read_text().splitlines()) for file in (EXAMPLE.parent / name).glob("*.py")) <= 60


def test_the_readme_shows_the_shortest_as_it_is():
    readme = (REPOSITORY / "README.md").read_text()
    for name in ("churn.py", "conf/recipe/train/churn.yaml"):
        assert (EXAMPLE.parent / "churn" / name).read_text() in readme


@pytest.fixture(scope="module")
def outside(installed, tmp_path_factory):
    """`trainshed up` from the wheel, in a folder with all three. `trainshed init` writes the first."""
    root, site = tmp_path_factory.mktemp("outside"), installed[1]

    def trainshed(*arguments, first_on_path=()):
        path = os.pathsep.join(map(str, [*first_on_path, site, STARTUP]))
        return start(
            *arguments,
            program=site / "bin/trainshed",
            cwd=root,
            PYTHONPATH=path,
            TRAINSHED_HOME=root / "home",
        )

    assert finish(trainshed("init", ".")).returncode == 0
    for name in OWN_PROBLEMS[1:]:
        shutil.copytree(EXAMPLE.parent / name, root, dirs_exist_ok=True)
    port = free_port()
    with trainshed("up", "--prefect-port", port, "--mlflow-port", free_port(), "--config-dir", "conf") as up:
        try:
            while "Ctrl-C" not in (line := up.stdout.readline()):
                assert line, up.stderr.read()
            up.root, up.api = root, f"http://127.0.0.1:{port}/api"
            up.run = lambda name, **options: trainshed(
                "run", f"train/{name}", "--config-dir", "conf", "--json", **options
            )
            yield up
        finally:
            up.kill()


def test_churn_runs_where_no_framework_can_be_imported_and_is_audited(outside, tmp_path, monkeypatch, capsys):
    write_files(tmp_path, {f"{name}.py": "raise SystemError" for name in ("tensorflow", "keras", "torch")})
    summary = summary_of(outside.run("churn", first_on_path=[tmp_path]))
    assert summary["metrics"]["test_auc"] > 0.8 > summary["metrics"]["baseline_auc"]
    assert (summary["model"]["promoted"], summary["warnings"]) == (True, [])
    monkeypatch.setenv("TRAINSHED_HOME", str(outside.root / "home"))
    audited = command(capsys, "audit", "churn")
    assert "of the 1,500 labels checked for churn/1 look wrong" in audited.stdout, audited.stderr
    assert "test_auc" in command(capsys, "status", "churn").stdout


def test_heating_resumes_after_sigkill(outside):
    flow = outside.run("heating")
    eventually(lambda: list(outside.root.glob("home/cache/train/*.checkpoints/saved-*")))
    flow.send_signal(signal.SIGKILL)
    finish(flow)
    done = finish(outside.run("heating"))
    summary = json.loads(done.stdout)
    assert 0 < task(summary, "train")["resumed_from_step"] < 40
    assert re.findall(r"train: step (\d+)", done.stderr) == [str(step) for step in range(1, 41)]
    assert (summary["metrics"]["test_r2"] > 0.95, summary["model"]["promoted"]) == (True, True)


def test_tickets_is_gated_by_its_own_metric(outside):
    done = finish(outside.run("tickets"))
    summary = json.loads(done.stdout)
    assert summary["metrics"]["test_jaccard"] > 0.9 > 0.5 > summary["metrics"]["baseline_jaccard"]
    assert (summary["model"]["promoted"], "Warning" in done.stderr) == (True, False)
    assert ran(summary)[-3:] == ["train", "evaluate", "register"]


def test_each_runs_as_a_deployment_and_the_schedule_is_off(outside):
    with client_for(outside.api) as client:
        deployments = [client.read_deployment_by_name(f"train/{name}") for name in OWN_PROBLEMS]
        assert [each.active for each in deployments[0].schedules] == [False]
        retrain = {"overrides": ["model.depth=2"]}  # The other two find what their commands left.
        runs = [
            client.create_flow_run_from_deployment(
                each.id, parameters=retrain if each.name == "churn" else {}
            )
            for each in deployments
        ]
        eventually(lambda: all(client.read_flow_run(run.id).state.is_final() for run in runs), 240)
        assert [client.read_flow_run(run.id).state.name for run in runs] == ["Completed"] * 3
