"""MLflow, Prefect and the disk, when they fail a run."""

import contextlib
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from forking import forked_command
from steering import EVERY_STEP, Steering, statuses, steps_of
from support import eventually, finish, free_port, ran, summary_of
from trainshed import InputError, RunError
from trainshed.deployments.servers import is_healthy
from trainshed.tracking.client import open_client
from trainshed.tracking.location import home_tracking_uri


class Server:
    """MLflow's own web application over the home's database, with none of the launchers around it."""

    def __init__(self, folder):
        self.port, self.folder = free_port(), folder
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        command = ["--app", "mlflow.server:app", "run", "--port", self.port]
        store = {"_MLFLOW_SERVER_FILE_STORE": home_tracking_uri()}
        self.process = forked_command(*command, program="flask", cwd=self.folder, **store)
        eventually(lambda: is_healthy(self.port, "/health"))

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def server(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    open_client()  # Points the copied database at this home. Else runs would write into the original.
    server = Server(project.root)
    server.start()
    yield server
    server.stop()


def test_training_goes_on_while_mlflow_is_away_and_nothing_is_lost(project, server, home):
    steering = Steering(project)
    flow = project.fork(EVERY_STEP, "register.name=patient", MLFLOW_TRACKING_URI=server.url)
    steering.waiting_worker(flow)
    server.stop()
    steering.go_on()
    eventually(lambda: len(list(home.glob("cache/train/*/prefect-result.json"))) == 2)
    eventually(lambda: "does not answer; trying again" in flow.said)
    server.start()
    summary = summary_of(flow)
    assert steps_of(project.mlflow, summary["mlflow_run_id"]) == [1, 2, 3]
    assert project.aliases("patient") == {"champion": 1}


@pytest.mark.parametrize("end", ["Ctrl-C", "no retries left"])
def test_a_run_that_ends_while_mlflow_is_away_is_made_good_by_the_next(project, server, monkeypatch, end):
    steering, seconds = Steering(project), 600 if end == "Ctrl-C" else 0
    flow = project.fork(MLFLOW_TRACKING_URI=server.url, TRAINSHED_MLFLOW_WAIT_SECONDS=seconds)
    steering.waiting_worker(flow)
    server.stop()
    steering.go_on()
    if end == "Ctrl-C":
        eventually(lambda: "kept_epoch" in flow.said and "trying again" in flow.said)
        flow.send_signal(signal.SIGINT)
    done = finish(flow)
    assert done.returncode == 1
    assert ("Interrupted" if end == "Ctrl-C" else "Finished tasks are in the cache") in done.stderr
    assert "Traceback" not in done.stderr

    server.start()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    summary = project.run()
    assert end == "Ctrl-C" or "train" not in ran(summary)
    assert steps_of(project.mlflow, summary["mlflow_run_id"]) == [1, 2, 3]
    assert statuses(project.mlflow) == ["FINISHED", "KILLED", "FINISHED"]


@pytest.mark.parametrize("fault", ["closed", "silent", "a proxy's 502"])
def test_an_address_that_does_not_answer_is_a_clear_error(project, web, monkeypatch, fault):
    for module in ("tracking.client", "deployments.connection"):
        monkeypatch.setattr(f"trainshed.{module}.SECONDS_TO_ANSWER", 0.5)
    web.faults += [502] * 2
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = {"closed": free_port(), "silent": silent.getsockname()[1]}.get(fault, web.server_port)
        project.prefect_url = url = f"http://127.0.0.1:{port}"
        with pytest.raises(InputError, match=f"MLflow does not answer at {url}"):
            open_client(url)
        with pytest.raises(InputError, match=f"Prefect does not answer at {url}"):
            project.run()


def test_a_prefect_that_goes_away_is_named_and_costs_no_training(project, embedded):
    steering, flow = Steering(project), project.fork(PREFECT_CLIENT_MAX_RETRIES=1, **embedded)
    steering.waiting_worker(flow)
    psutil.Process(flow.pid).children()[0].kill()
    steering.go_on()
    eventually(lambda: "has stopped answering" in flow.said or flow.poll() is not None)
    flow.kill()  # On its way out, Prefect would try each queued event for seconds.
    assert "\nerror: Prefect at" in flow.said
    assert "Traceback" not in flow.said
    assert "train" not in ran(project.run())


def test_a_stray_run_id_hijacks_nothing(project, monkeypatch):
    before = project.mlflow.get_run(project.first["mlflow_run_id"])
    monkeypatch.setenv("MLFLOW_RUN_ID", before.info.run_id)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "another")
    summary = project.run("register.name=own")
    assert (
        project.mlflow.get_model_version("own", "1").run_id == summary["mlflow_run_id"] != before.info.run_id
    )
    assert project.mlflow.get_run(before.info.run_id).to_dictionary() == before.to_dictionary()
    assert project.mlflow.get_experiment_by_name("another") is None


def test_a_run_that_is_deleted_as_it_trains_keeps_its_model(project):
    steering, flow = Steering(project), project.fork()
    steering.waiting_worker(flow)
    project.mlflow.delete_experiment(project.mlflow.get_experiment_by_name("train/colours").experiment_id)
    steering.go_on()
    assert "has been deleted in MLflow" in finish(flow).stderr
    assert "train" not in ran(project.run())
    assert "RUNNING" not in statuses(project.mlflow)


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 2 MB, in a mount namespace of its own that is reached through /proc."""
    (tmp_path / "disk").mkdir()
    script = "mount -t tmpfs -o size=2m none disk && echo ready && read end"
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path}
        holder = shutil.which("unshare") and stack.enter_context(
            subprocess.Popen(["unshare", "-rm", "sh", "-c", script], **pipes)
        )
        if not holder or not holder.stdout.readline():
            pytest.skip("needs a mount namespace")
        yield Path(f"/proc/{holder.pid}/cwd/disk")


def test_a_full_disk_is_named_and_leaves_no_entry_and_no_model(project, home, small_disk):
    shutil.copytree(home / "cache", small_disk, ignore=shutil.ignore_patterns("train"), dirs_exist_ok=True)
    shutil.rmtree(home / "cache")
    (home / "cache").symlink_to(small_disk)
    room = 110_000  # For checkpoints, and not for the model.
    (small_disk / "other").write_bytes(bytes(shutil.disk_usage(small_disk).free - room))
    with pytest.raises(RunError, match="A disk is full"):
        project.run("register.name=squeezed")
    assert not list(small_disk.glob("train/*/entry.json"))
    assert project.versions("squeezed") == []

    (small_disk / "other").unlink()
    summary = project.run("register.name=squeezed")
    assert (ran(summary), summary["metrics"]) == (["train", "register"], project.first["metrics"])
