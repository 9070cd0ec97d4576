import subprocess
import sys

import pytest

from support import TASKS, eventually, finish, start, write_files
from trainshed import InputError
from trainshed.gate.records import ChangeCounts
from trainshed.tracking import system_metrics
from trainshed.tracking.run import MAX_TAG_LENGTH, RECORD_TAG, DataChanges, Outcome, provenance_tags

PLOTS = {"evaluate/curves.png", "evaluate/confusion_matrix.png", "evaluate/mistakes.png"}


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
            "history.png",
            *PLOTS,
            *(f"{name}/result.json" for name in TASKS),
        }
        assert run.data.tags["model"] == "colours/1"
        system = {key: run.data.metrics.pop(key) for key in list(run.data.metrics) if "system/" in key}
        assert system["system/memory_usage_megabytes"] > 50
        assert 0 <= system["system/cpu_utilization_percentage"] <= 100
    assert first.data.metrics == second.data.metrics
    assert [(run.info.run_name, run.data.tags["outcome"]) for run in (first, second)] == [
        ("colours: promoted v1", "promoted"),
        ("colours: no new version", "no new version"),  # `register` runs once in a copied home.
    ]
    assert second.data.tags["prefect.flow_run_name"] in second.data.tags["mlflow.note.content"]
    stored = [file.read_text() for file in (project.root / "home/cache").glob("*/*/entry.json")]
    assert stored and not any("system/" in text for text in [*stored, str(project.first["metrics"])])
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
    tracked = project.mlflow.get_run(summary["mlflow_run_id"])
    assert tracked.info.run_name == "colours: nothing to do"
    this_run = FlowRunFilter(id={"any_": [tracked.data.tags["prefect.flow_run_id"]]})
    with project.connected(), get_client(sync_client=True) as client:

        def finished_tasks():
            runs = client.read_task_runs(flow_run_filter=this_run)
            return len(runs) == len(TASKS) and all(run.state.is_final() for run in runs) and runs

        runs = eventually(finished_tasks)
        shown = {artifact.key: artifact.data for artifact in client.read_artifacts(flow_run_filter=this_run)}
    names = {run.id: run.name for run in runs}
    assert {run.state.name for run in runs} == {"Cached"}
    assert {
        run.name: {names[edge.id] for edges in run.task_inputs.values() for edge in edges} for run in runs
    } == {
        "download": set(),
        "prepare": {"download"},
        "validate": {"prepare"},
        "context": set(),
        "train": {"prepare", "context"},
        "evaluate": {"train", "prepare", "download", "context"},
        "register": {"download", "prepare", "context", "train", "evaluate"},
    }
    assert summary["mlflow_url"] in shown["mlflow-run"]
    assert "colours, version 1" in shown["gate"]


def test_bad_data_fails_the_mlflow_run_with_its_cause(project):
    (project.root / "nothing").mkdir()
    with pytest.raises(InputError, match="has no labelled images"):
        project.run(f"data.source={project.root / 'nothing'}")
    experiment = project.mlflow.get_experiment_by_name("train/colours").experiment_id
    latest = project.mlflow.search_runs([experiment])[0]
    assert (latest.info.status, latest.info.run_name) == ("FAILED", "colours: failed")
    assert "history.png" in artifacts(project.mlflow, latest.info.run_id)
    assert "has no labelled images" in latest.data.tags["error"]


def git(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True).strip()


def test_a_run_has_the_commit_and_the_name_from_the_config_folders_repository(project):
    git(project.root, "init", "-b", "trial")
    git(project.root, "config", "user.name", "Zoë Example")
    git(project.root, "config", "user.email", "zoe@example.org")
    git(project.root, "remote", "add", "origin", "https://zoe:a-long-secret@example.org/pets.git")
    assert "mlflow.source.git.commit" not in provenance_tags("train/colours", project.root)
    git(project.root, "add", "own_notes.py")
    git(project.root, "commit", "--no-gpg-sign", "-m", "Start")
    commit = git(project.root, "rev-parse", "HEAD")
    tags = project.mlflow.get_run(project.run()["mlflow_run_id"]).data.tags
    assert (tags["mlflow.source.git.commit"], tags["mlflow.source.git.branch"]) == (commit, "trial")
    assert tags["mlflow.user"] == "Zoë Example"
    assert tags.get("trainshed.commit") != commit and "a-long-secret" not in str(tags)
    (project.root / "own_notes.py").write_text("")
    assert provenance_tags("train/colours", project.root)["mlflow.source.git.commit"] == f"{commit}-dirty"


def test_without_git_a_run_has_the_login_name(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("LOGNAME", "zoe")
    tags = provenance_tags("train/colours", tmp_path)
    assert (tags["mlflow.user"], "mlflow.source.git.commit" in tags) == ("zoe", False)


def test_system_metrics_count_child_processes_and_gpus_and_survive_a_failure(tmp_path, monkeypatch):
    write_files(tmp_path, {"nvidia-smi": "#!/bin/sh\necho '0, 93, 1000'\necho '1, [N/A], 5'\n"})
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(system_metrics, "SECONDS_BETWEEN_SAMPLES", 0.05)
    samples = []

    def log_and_fail(events):
        samples.extend(event.values for event in events)
        raise OSError

    def memory(sample):
        return sample["system/memory_usage_megabytes"]

    holding = [sys.executable, "-c", "import sys; held = b'x' * 100_000_000; sys.stdin.read()"]
    with system_metrics.sampling_system_metrics(log_and_fail):
        eventually(lambda: samples)
        with subprocess.Popen(holding, stdin=subprocess.PIPE):
            eventually(lambda: memory(samples[-1]) > min(map(memory, samples)) + 90, seconds=30)
    gpus = {key: value for key, value in samples[0].items() if "gpu" in key}
    assert gpus == {"system/gpu_0_utilization_percentage": 93, "system/gpu_0_memory_usage_megabytes": 1048.6}


def test_a_long_outcome_is_shortened_to_fit_its_tag():
    text = '"\\' * 5000
    data = DataChanges(
        added=4950, by_class={f"{count}{text}": ChangeCounts(added=count) for count in range(100)}
    )
    outcome = Outcome(
        outcome="held", version=4, reasons=dict.fromkeys(TASKS, text), data=data, held=[text] * 99
    )
    tag = outcome.as_tags("pets")[RECORD_TAG]
    stored = Outcome.model_validate_json(tag)
    assert len(tag) <= MAX_TAG_LENGTH
    assert (list(stored.reasons), next(iter(stored.data.by_class.values())).added) == (TASKS, 99)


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


def test_a_run_inside_a_notebooks_event_loop_is_quiet_and_imports_no_framework(project, fork_environment):
    place = {"cwd": project.root, "PREFECT_API_URL": project.prefect_url, **fork_environment}
    done = finish(start("-c", NOTEBOOK, program="python", **place))
    assert done.stdout == "1 set()\n", done.stderr
    assert {line.partition(":")[0] for line in done.stderr.splitlines()} == set(TASKS)
