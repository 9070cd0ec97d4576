import signal
import threading

import psutil
import pytest
import sqlalchemy
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.states import Cancelling

from forking import forked_command
from steering import EVERY_STEP, Steering, statuses, steps_of
from support import PROJECT_FILES, are_gone, eventually, finish, summary_of, task, write_files
from trainshed import InputError, RunError
from trainshed.tracking.client import open_client
from trainshed.tracking.registry import registry_lock

FAULTY = """
import os

def build(input_shape, num_classes, width):
    with open({tally!r}, "a") as tally:
        tally.write("x")
    {fault}
"""
# Only the worker that has built the model dies, and the gate needs no model code.
DYING_IN_THE_GATE = """
import os, pathlib
import trainshed.gate.comparison

def die(**_):
    pathlib.Path(__file__).with_name("died").touch()
    os._exit(3)

trainshed.gate.comparison.compare_versions = die
"""
HOLDER = """
import os
from trainshed.tracking import client, registry

with registry.registry_lock(client.open_client(), "colours"):
    os._exit(0)
"""
# Dies in the middle of MLflow's migrations.
CREATOR = """
import os, sqlalchemy
from trainshed.tracking.client import open_client

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *_):
    if "CREATE TABLE _alembic_tmp" in statement:
        os._exit(3)

open_client()
"""


@pytest.fixture
def prefect(project):
    with project.connected(), get_client(sync_client=True) as client:
        yield client


def latest_flow_run(project):
    experiment = project.mlflow.get_experiment_by_name("train/colours").experiment_id
    return project.mlflow.search_runs([experiment])[0].data.tags["prefect.flow_run_id"]


def training_in(prefect, flow_run):
    """Prefect's server hears of it a little later."""
    runs = prefect.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [flow_run]}))
    return next((run for run in runs if run.name == "train" and not run.state.is_pending()), None)


def assert_like_the_unbroken_run(project, summary):
    assert task(summary, "train")["resumed_from_step"] == 7
    assert summary["model"]["version"] == 1  # The very same weights.
    assert summary["metrics"] == project.first["metrics"]
    assert steps_of(project.mlflow, summary["mlflow_run_id"]) == [1, 2, 3]


def test_after_a_kill_of_everything_the_same_command_resumes_and_ends_the_orphans(project, prefect, home):
    steering, flow = Steering(project), project.fork(EVERY_STEP)
    worker, killed = steering.waiting_worker(flow), latest_flow_run(project)
    eventually(lambda: training_in(prefect, killed))
    with pytest.raises(InputError):  # It looks, and leaves a live run alone.
        project.run(f"data.source={project.root / 'conf'}")
    assert statuses(project.mlflow) == ["FAILED", "RUNNING", "FINISHED"]
    assert prefect.read_flow_run(killed).state.is_running()
    flow.kill()
    worker.kill()
    finish(flow)

    steering.go_on()
    assert_like_the_unbroken_run(project, project.run(EVERY_STEP))
    assert statuses(project.mlflow) == ["FINISHED", "FAILED", "KILLED", "FINISHED"]
    assert prefect.read_flow_run(killed).state.is_crashed()
    assert training_in(prefect, killed).state.is_crashed()
    assert not [*home.glob("cache/train/*.*"), *home.glob("unfinished/*/*/*")]


def test_its_children_die_with_the_flow_and_more_epochs_are_a_new_job(project, embedded):
    steering, flow = Steering(project), project.fork(EVERY_STEP, **embedded)
    worker, (server,) = steering.waiting_worker(flow), psutil.Process(flow.pid).children()
    flow.kill()
    eventually(lambda: are_gone([worker, server]), seconds=20)

    steering.go_on()
    longer = project.run(EVERY_STEP, "train.epochs=4", "register.name=longer")
    assert task(longer, "train")["resumed_from_step"] == 0
    assert steps_of(project.mlflow, longer["mlflow_run_id"]) == [1, 2, 3, 4]
    assert_like_the_unbroken_run(project, project.run(EVERY_STEP))


def test_a_killed_worker_is_retried_from_its_checkpoint_and_no_point_is_logged_twice(project, prefect):
    steering, flow = Steering(project), project.fork(EVERY_STEP)
    worker = steering.waiting_worker(flow)
    worker.suspend()
    steering.go_on()
    worker.kill()
    summary = summary_of(flow)
    assert "Trying again (1 of train.retries=2)" in flow.said
    assert_like_the_unbroken_run(project, summary)
    assert len(summary["warnings"]) == len(project.first["warnings"])
    eventually(lambda: training_in(prefect, latest_flow_run(project)).run_count == 2)
    assert steps_of(project.mlflow, project.run()["mlflow_run_id"]) == [1, 2, 3]  # Nor is one stored twice.


def test_a_worker_that_dies_in_the_gate_is_retried(project):
    write_files(project.root, {"own_model.py": PROJECT_FILES["own_model.py"] + DYING_IN_THE_GATE})
    summary = project.run("seed=1")
    assert (project.versions(), summary["model"]["gate"]["champion_version"]) == ([1, 2], 1)
    assert (project.root / "died").exists()


@pytest.mark.parametrize(
    ("fault", "error", "message", "tries"),
    [
        (
            "os.kill(os.getpid(), 9)",
            RunError,
            "(?s)killed.*lower train.micro_batch_size or data.image_size",
            2,
        ),
        ("bytearray(2**62)", InputError, "(?s)MemoryError.*lower .* a size under model", 1),
        ("1 / 0", InputError, "ZeroDivisionError", 1),
    ],
)
def test_only_a_workers_death_is_retried_and_not_for_ever(project, fault, error, message, tries):
    tally = project.root / "tries"
    write_files(project.root, {"own_model.py": FAULTY.format(tally=str(tally), fault=fault)})
    with pytest.raises(error, match=message):
        project.run("train.retries=1")
    assert len(tally.read_text()) == tries


@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "cancel"])
def test_a_stopped_run_is_marked_so_and_keeps_its_checkpoint(project, prefect, stop):
    steering, flow = Steering(project), project.fork(EVERY_STEP)
    worker, flow_run = steering.waiting_worker(flow), latest_flow_run(project)
    eventually(lambda: training_in(prefect, flow_run))
    if stop == "cancel":
        prefect.set_flow_run_state(flow_run, Cancelling())
    else:
        flow.send_signal(signal.Signals[stop])
    done = finish(flow)  # The worker is in the middle of a step that never ends.
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    assert are_gone([worker])
    assert statuses(project.mlflow)[0] == "KILLED"
    assert prefect.read_flow_run(flow_run).state_name == ("Cancelled" if stop == "cancel" else "Crashed")
    eventually(lambda: training_in(prefect, flow_run).state.is_crashed())
    assert task(project.run(dry_run=True), "train")["reason"] == "an unfinished run left a checkpoint"

    if stop == "SIGINT":
        steering.go_on()
        assert task(project.run(refresh=True), "train")["resumed_from_step"] == 0


def test_the_registrys_lock_does_not_outlive_its_holder(project, monkeypatch):
    write_files(project.root, {"holder.py": HOLDER})
    assert finish(forked_command(program="holder", cwd=project.root)).returncode == 0
    assert project.mlflow.get_registered_model("colours").tags
    monkeypatch.setattr("trainshed.tracking.registry.LOCK_EXPIRY_SECONDS", float("inf"))
    with registry_lock(project.mlflow, "colours"):
        assert len(project.mlflow.get_registered_model("colours").tags) == 1


@pytest.mark.slow
def test_a_kill_while_the_home_is_made_leaves_one_that_opens(tmp_path, home):
    write_files(tmp_path, {"creator.py": CREATOR})
    assert finish(forked_command(program="creator", cwd=tmp_path)).returncode == 3
    assert open_client().search_registered_models() == []
    assert [file.name for file in home.glob("*mlflow.db*")] == ["mlflow.db"]


def test_a_stop_that_lands_in_a_write_leaves_mlflow_able_to_record_it():
    from trainshed.tracking.run import TrackedRun

    run = TrackedRun("stopped", "a run", {}, open_client())

    def stop_after_the_insert(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO params"):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)

    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute", stop_after_the_insert)
    try:
        with pytest.raises(KeyboardInterrupt):
            run.log_params({"seed": 1})
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "after_cursor_execute", stop_after_the_insert)
        signal.signal(signal.SIGALRM, before)
    run.end("KILLED")
    assert run.client.get_run(run.id).info.status == "KILLED"
    assert eventually(lambda: run.client.get_run(run.id).data.params, seconds=10) == {"seed": "1"}
