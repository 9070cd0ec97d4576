import pytest

from support import TASKS, eventually, finish, start
from trainshed import InputError

PICTURES = {"evaluate/curves.png", "evaluate/confusion_matrix.png", "evaluate/mistakes.png"}


def artifacts(client, run_id, folder=None):
    found = client.list_artifacts(run_id, folder)
    return {
        name
        for file in found
        for name in (artifacts(client, run_id, file.path) if file.is_dir else [file.path])
    }


def test_a_cached_run_logs_what_the_first_did_and_links_to_it(project):
    client = project.mlflow
    first, second = (client.get_run(summary["mlflow_run_id"]) for summary in (project.first, project.run()))
    for run in (first, second):
        run_id = run.info.run_id
        assert run.info.status == "FINISHED"
        assert (run.data.params["train.lr"], run.data.params["model.width"]) == ("0.01", "8")
        assert run.data.metrics["test_accuracy"] == project.first["metrics"]["test_accuracy"]
        assert sorted(point.step for point in client.get_metric_history(run_id, "val_loss")) == [1, 2, 3]
        assert artifacts(client, run_id) >= {
            "config.yaml",
            *PICTURES,
            *(f"{name}/result.json" for name in TASKS),
        }
        assert run.data.tags["model"] == "colours/1"
    assert first.data.metrics == second.data.metrics
    assert first.inputs.dataset_inputs[0].dataset.digest == second.inputs.dataset_inputs[0].dataset.digest
    assert first.outputs.model_outputs[0].model_id == second.outputs.model_outputs[0].model_id
    assert second.data.tags["task.train"] == f"cached from {first.info.run_id}"


def test_the_workers_output_is_an_artifact(project):
    assert b"chatter from the model" in project.artifact(project.first["mlflow_run_id"], "worker.log")


def test_prefect_has_the_graph_the_cached_states_and_a_link_to_mlflow(project):
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import FlowRunFilter

    project.run()
    summary = project.run()
    flow_run = project.mlflow.get_run(summary["mlflow_run_id"]).data.tags["prefect.flow_run_id"]
    this_run = FlowRunFilter(id={"any_": [flow_run]})
    with project.connected(), get_client(sync_client=True) as client:

        def finished_tasks():
            runs = client.read_task_runs(flow_run_filter=this_run)
            return len(runs) == 6 and all(run.state.is_final() for run in runs) and runs

        runs = eventually(finished_tasks)
        shown = {artifact.key: artifact.data for artifact in client.read_artifacts(flow_run_filter=this_run)}
    names = {run.id: run.name for run in runs}
    assert {run.state.name for run in runs} == {"Cached"}
    assert {
        run.name: {names[edge.id] for edges in run.task_inputs.values() for edge in edges} for run in runs
    } == {
        "download": set(),
        "prepare": {"download"},
        "context": set(),
        "train": {"prepare", "context"},
        "evaluate": {"train", "prepare", "context"},
        "register": {"download", "prepare", "context", "train", "evaluate"},
    }
    assert summary["mlflow_url"] in shown["mlflow-run"]
    assert "colours, version 1" in shown["gate"]


def test_bad_data_fails_the_mlflow_run_with_its_cause(project):
    (project.root / "nothing").mkdir()
    with pytest.raises(InputError, match="has no labelled pictures"):
        project.run(f"data.source={project.root / 'nothing'}")
    experiment = project.mlflow.get_experiment_by_name("train/colours").experiment_id
    latest = project.mlflow.search_runs([experiment])[0]
    assert latest.info.status == "FAILED"
    assert "has no labelled pictures" in latest.data.tags["error"]


def test_a_deleted_experiment_is_restored(project):
    project.mlflow.delete_experiment(project.mlflow.get_experiment_by_name("train/colours").experiment_id)
    assert project.mlflow.get_run(project.run()["mlflow_run_id"]).info.lifecycle_stage == "active"


def test_a_users_own_store_wins_and_gets_the_cached_model(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.root / 'theirs.db'}")
    monkeypatch.chdir(project.photos)
    assert project.run()["model"]["promoted"]
    assert (project.root / "theirs.db").exists()
    assert project.aliases() == {"champion": 1}
    assert sorted(item.name for item in project.photos.iterdir()) == ["train", "val"]


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "PREFECT_API_URL"])
def test_a_server_that_does_not_answer_is_named(project, web, variable):
    web.shutdown()
    web.server_close()
    done = finish(project.fork(**{variable: web.url}))
    assert done.returncode == 2
    assert f"does not answer at {web.url}" in done.stderr
    assert "Traceback" not in done.stderr


NOTEBOOK = """
import asyncio, sys, trainshed

async def cell():
    overrides = ["data.source=photos", "train.epochs=8", "register.name=new"]
    summary = trainshed.run("train/colours", overrides, config_dir="conf")
    print(summary["model"]["version"], {"tensorflow", "keras", "torch"} & set(sys.modules))

asyncio.run(cell())
"""


def test_a_run_inside_a_notebooks_event_loop_is_quiet_and_imports_no_framework(project, lent):
    place = {"cwd": project.root, "PREFECT_API_URL": project.prefect_url, **lent}
    done = finish(start("-c", NOTEBOOK, program="python", **place))
    assert done.stdout == "1 set()\n", done.stderr
    assert {line.partition(":")[0] for line in done.stderr.splitlines()} == set(TASKS)
