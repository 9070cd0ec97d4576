"""A real Dask cluster on loopback: a scheduler, and two workers whose own home is another."""

import re
from contextlib import ExitStack

import psutil
import pytest

from support import PROJECT_FILES, are_gone, eventually, free_port, ran, start
from trainshed import InputError

# Width 5 takes its Dask worker down with it.
TELLING = """
import os, signal

plain = build

def build(input_shape, num_classes, width):
    print("PARENT", os.getppid())
    if width == 5:
        os.kill(os.getppid(), signal.SIGKILL)
        signal.pause()
    return plain(input_shape, num_classes, width)
"""


@pytest.fixture
def cluster(tmp_path):
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [
        "worker",
        address,
        *local,
        "--no-nanny",
        "--nthreads",
        1,
        "--local-directory",
        tmp_path / "dask",
    ]
    with ExitStack() as stack:
        processes = []
        for command in (["scheduler", *local, "--port", port], worker, worker):
            processes.append(
                stack.enter_context(start(*command, program="dask", TRAINSHED_HOME=tmp_path / "theirs"))
            )
            stack.callback(processes[-1].kill)
        for process in processes[1:]:
            assert any("Registered to" in line for line in process.stderr)
        yield address, [psutil.Process(process.pid) for process in processes[1:]]


def test_trials_run_on_both_workers_report_back_and_outlive_one(project, cluster):
    address, workers = cluster
    (project.root / "own_model.py").write_text(PROJECT_FILES["own_model.py"] + TELLING)
    summary = project.search("model.width=8,9,5,7,6,4", f"search.dask={address}", "train.retries=0")
    statuses = [trial["status"] for trial in summary["trials"]]
    assert statuses == ["completed"] * 2 + ["failed"] + ["completed"] * 3
    assert re.match(r"The worker on tcp://127.0.0.1:\d+ was lost", summary["trials"][2]["reason"])
    logs = b"".join(project.artifact(summary["mlflow_run_id"], f"worker-slot{slot}.log") for slot in (1, 2))
    assert set(map(int, re.findall(rb"PARENT (\d+)", logs))) == {worker.pid for worker in workers}

    first = summary["trials"][0]
    curve = project.mlflow.get_metric_history(first["mlflow_run_id"], "val_loss")
    assert [point.value for point in curve] == first["curves"]["val_loss"]
    local = project.run()
    assert "train" not in ran(local)
    assert local["metrics"] == pytest.approx(project.first["metrics"], abs=1e-5)
    assert not (project.root / "theirs").exists()
    [alive] = [worker for worker in workers if not are_gone([worker])]
    eventually(lambda: are_gone(alive.children()), seconds=20)


def test_a_scheduler_that_is_not_there_is_named(project, monkeypatch):
    monkeypatch.setattr("trainshed.workers.dask_cluster.SECONDS_TO_CONNECT", 1)
    with pytest.raises(InputError, match="no Dask scheduler answers there"):
        project.search("seed=1,2", f"search.dask=tcp://127.0.0.1:{free_port()}")
