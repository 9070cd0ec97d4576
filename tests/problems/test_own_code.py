"""A user's `fit` and `load`, and their hooks, through the whole pipeline."""

import importlib.metadata
import json
import shutil

import pandas as pd
import pytest

import trainshed
from projects import OwnProject
from support import TASKS, command, ran, serving, task, write_files
from trainshed.errors import InputError, RunError

HOOKS = """\
import json, pathlib

HERE = pathlib.Path(__file__).parent


def check(data):
    assert list(data.train) == ["x", "y", "owner"] and len(data.examples) == sum(data.sizes.values())
    assert not (HERE / "stale").exists(), "the export is stale"


def announce(promotion):
    assert not (HERE / "down").exists(), "the service is down"
    with (HERE / "announced").open("a") as file:
        print(promotion.uri, promotion.previous, file=file)
"""


@pytest.fixture(scope="module")
def project_class():
    return OwnProject


def test_a_first_run_is_scored_plotted_and_registered_with_no_row_and_only_the_imported_modules(project):
    first, folder = project.first, project.model_folder()
    assert (ran(first), first["devices"], first["model"]["promoted"]) == (TASKS, "on the CPU", True)
    names = ("loss", "rmse", "mae", "r2", "median_error")
    assert list(first["metrics"]) == [f"{kind}_{name}" for kind in ("test", "baseline") for name in names]
    assert first["warnings"] == [f"fitted to {first['data']['sizes']['train']} rows"]
    run = first["mlflow_run_id"]
    assert [each.step for each in project.mlflow.get_metric_history(run, "val_loss")] == [1, 2, 3, 4]
    plots = {file.path for file in project.mlflow.list_artifacts(run, "evaluate")}
    assert plots >= {"evaluate/curves.png", "evaluate/residuals.png"}
    assert sorted(file.name for file in folder.glob("data/served/code/*")) == ["line.py", "line_helper.py"]
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in ("mlflow", "numpy", "pandas")]
    assert (folder / "requirements.txt").read_text().split() == pins
    assert not any(b"owner-" in file.read_bytes() for file in folder.rglob("*") if file.is_file())
    project.edit("line_notes.py", "nothing", "still nothing")
    assert ran(project.run(dry_run=True)) == ["register"]  # The copy has an MLflow store of its own.


def test_the_gate_runs_each_version_with_its_own_helper(project):
    project.edit("line_helper.py", "1 * self", "2 * self")  # The same pickle now gives the right slope.
    second = project.run()
    assert task(second, "train")["reason"] == "the code of line_helper changed"
    gate = second["model"]["gate"]
    assert (second["model"]["version"], second["model"]["promoted"], gate["metric"]) == (
        2,
        True,
        "test_median_error",
    )
    assert gate["champion_score"] == pytest.approx(project.first["metrics"]["test_median_error"])
    assert gate["challenger_score"] == pytest.approx(second["metrics"]["test_median_error"])


def test_a_file_that_a_setting_names_is_an_input_and_an_answer_that_depends_on_its_batch_is_noticed(project):
    reading = (
        "sum(1 for _ in range(50_000)); pyarrow.parquet.read_table(run.params['extra'] + '')\n    slope ="
    )
    project.edit("line.py", "slope =", reading)
    project.edit("line.py", "import pickle", "import pickle, pyarrow.parquet")
    pd.DataFrame({"value": [1]}).to_parquet(extra := project.root / "extra.parquet")
    project.edit("line_helper.py", "table.x", "(table.x - table.x.mean())")
    warned = project.run(f"+model.extra={extra}", "register.policy=manual")["warnings"]
    assert "changes with the other rows" in " ".join(warned)
    pd.DataFrame({"value": [2]}).to_parquet(extra)
    assert task(project.run(f"+model.extra={extra}", dry_run=True), "train")["reason"] == f"{extra} changed"


def test_with_other_columns_the_champion_is_still_not_scored_on_its_training_rows(project):
    gate = project.run("data.ignore=owner", "model.shrink=1", "register.min_examples=5")["model"]["gate"]
    assert gate["seen_by_champion"] > 2 * gate["examples"] > 0


def test_it_answers_with_neither_trainshed_nor_the_users_folder_nor_the_cache(
    project, home, capsys, tmp_path
):
    for file in project.root.glob("*.py"):
        file.unlink()
    shutil.rmtree(home / "cache")
    write_files(tmp_path, {"new.csv": "owner;x\na;2,0\nb;much\n"})
    with serving("line", tmp_path) as post:
        done = command(capsys, "predict", "line", tmp_path / "new.csv")
        right, wrong = map(json.loads, done.stdout.splitlines())
        assert right == {"input": f"{tmp_path / 'new.csv'}, line 2", "prediction": pytest.approx(3, abs=0.02)}
        assert wrong["error"] == "It has 'much' in the column x, which should be a number."
        assert post({"dataframe_records": [{"x": 2, "owner": None}]}) == [{"prediction": right["prediction"]}]


@pytest.mark.parametrize(
    ("file", "old", "new", "kind", "lines"),
    [
        ("line.py", "train.x", "train.z", RunError, ['line.py", line 12, in fit', "no attribute 'z'"]),
        (
            "line_helper.py",
            "table.x",
            "table.x * {}[0]",
            RunError,
            ['"line_helper.py", line 6, in predict'],
        ),
        (
            "line_helper.py",
            "table.x",
            "table.x[1:]",
            InputError,
            ["It should give one number"],
        ),
    ],
)
def test_a_mistake_is_shown_without_our_frames(project, file, old, new, kind, lines):
    project.edit(file, old, new)
    with pytest.raises(kind) as raised:
        project.run()
    assert [line for line in lines if line not in str(raised.value)] == []
    assert "trainshed/" not in str(raised.value).replace(str(project.root), "")


def test_a_search_sweeps_the_free_keys_and_prunes_by_what_fit_logs(project):
    axes = "search.recipe=line", "search.space=null", "model.shrink=1,0.9,0.1"
    pruning = "search.prune=true", "search.prune_after_trials=2", "search.parallel=1"
    summary = project.run(*axes, *pruning, recipe="search/images")
    assert [trial["status"] for trial in summary["trials"]] == ["completed", "completed", "pruned"]
    assert (summary["best"]["metric"], summary["best"]["overrides"]) == (
        "val_median_error",
        ["model.shrink=1"],
    )
    assert project.aliases() == {"champion": 2}


def test_it_runs_as_a_subflow_on_the_server_of_the_callers_flow(project):
    from prefect import flow
    from prefect.client.orchestration import get_client
    from prefect.runtime import flow_run
    from prefect.settings import PREFECT_API_URL, temporary_settings

    @flow
    def nightly():
        with temporary_settings(restore_defaults={PREFECT_API_URL}):  # As under Prefect's temporary server.
            summary = trainshed.run(
                "train/line", [f"data.source={project.photos}"], config_dir=project.root / "conf"
            )
        return summary, flow_run.id

    with project.connected(), get_client(sync_client=True) as client:
        summary, parent = nightly()
        child = client.read_flow_run(
            project.mlflow.get_run(summary["mlflow_run_id"]).data.tags["prefect.flow_run_id"]
        )
        assert str(client.read_task_run(child.parent_task_run_id).flow_run_id) == parent


def test_a_metric_of_another_task_is_refused_before_training(project):
    with pytest.raises(InputError, match=r"register\.metric=test_auc is not a score.*test_rmse"):
        project.run("data.task=null", "register.metric=auc", "model.steps=none")


def test_a_check_runs_every_time_and_can_stop_the_run(project):
    write_files(project.root, {"steps.py": HOOKS})
    assert ran(project.run("hooks.check_data=steps.check")) == ["check_data", "register"]
    (project.root / "stale").touch()
    with pytest.raises(InputError, match=r"(?s)check_data stopped the run.*steps.py.*the export is stale"):
        project.run("hooks.check_data=steps.check", "model.shrink=1")
    assert project.versions() == [1]


def test_a_failed_announcement_undoes_nothing_and_is_made_good_as_is_a_promotion_by_hand(project, capsys):
    def run():
        return project.run("hooks.after_promotion=steps.announce", "model.shrink=1")

    write_files(project.root, {"steps.py": HOOKS, "down": ""})
    failed = run()
    assert (failed["model"]["promoted"], ran(failed)[-1]) == (True, "after_promotion")
    assert "the service is down" in failed["warnings"][-1]
    (project.root / "down").unlink()
    assert (ran(run()), ran(run())) == (["after_promotion"], [])
    command(capsys, "promote", "line", "1")
    assert "after_promotion" in ran(run())
    assert (project.root / "announced").read_text() == "models:/line/2 1\nmodels:/line/1 2\n"
