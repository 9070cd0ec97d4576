import json
import re
import signal
import socket

import psutil
import pytest
import requests

from support import Project, are_gone, eventually, finish, free_port, ran, start, summary_of


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    """Shared, since it takes long to start. The last test that uses it stops it."""
    root = tmp_path_factory.mktemp("up")
    Project(root, "").create()
    ports = free_port(), free_port()
    options = ["--prefect-port", ports[0], "--mlflow-port", ports[1], "--config-dir", "conf"]
    process = start("up", *options, cwd=root, TRAINSHED_HOME=root / "home")
    process.root, process.home = root, root / "home"
    process.api, process.mlflow = f"http://127.0.0.1:{ports[0]}/api", f"http://127.0.0.1:{ports[1]}"
    process.banner = ""
    try:
        while "Ctrl-C" not in process.banner:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            process.banner += line
        yield process
    finally:
        process.kill()
        process.wait()


def stops_everything(up, stop):
    children = psutil.Process(up.pid).children(recursive=True)
    assert len(children) >= 3
    up.send_signal(stop)
    done = finish(up)
    eventually(lambda: are_gone(children), seconds=10)
    return done.returncode == 0 and "Traceback" not in done.stderr


def test_the_plain_prefect_command_trains_and_registers(up, monkeypatch):
    from trainshed.tracking.run import TrackedRun

    monkeypatch.setenv("TRAINSHED_HOME", str(up.home))
    assert f"export PREFECT_API_URL={up.api}\n" in up.banner
    served = {deployment["name"] for deployment in requests.post(f"{up.api}/deployments/filter").json()}
    assert served == {
        "colours",
        "digits",
        "imagenette",
        "imagenette-mlp",
        "mnist",
        "towers",
        "strategies",
        "jets",
        "pfn",
        "images",
        "squad",
        "squad-large",
        "qa",
    }
    processes = psutil.Process(up.pid).children(recursive=True)
    sockets = [connection for process in processes for connection in process.net_connections()]
    assert {connection.laddr.ip for connection in sockets if connection.status == "LISTEN"} == {"127.0.0.1"}

    # A relative path is read from where `up` was started.
    overrides = ["data.source=photos", "data.image_size=16", "model=mlp", "train.batch_size=4"]
    command = ["deployment", "run", "train/imagenette", "-p", f"overrides={json.dumps(overrides)}", "--watch"]
    done = finish(start(*command, program="prefect", PREFECT_API_URL=up.api))
    assert done.returncode == 0, done.stdout + done.stderr
    alias = f"{up.mlflow}/api/2.0/mlflow/registered-models/alias?name=imagenette&alias=champion"
    run_id = requests.get(alias).json()["model_version"]["run_id"]
    picture = requests.get(f"{up.mlflow}/get-artifact", {"run_id": run_id, "path": "evaluate/curves.png"})
    assert picture.content.startswith(b"\x89PNG")

    # The command line finds `up` by itself, and shares its cache.
    summary = summary_of(start("run", "train/imagenette", *overrides, "--json", cwd=up.root))
    assert ran(summary) == []
    assert summary["mlflow_url"].startswith(up.mlflow)
    assert requests.post(f"{up.api}/flow_runs/count").json() == 2

    # What was first logged through MLflow's server can be logged to without it.
    for store in (up.mlflow, ""):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
        run = TrackedRun("through the server", "a run", {})
        run.log_text("kept", "note.txt")
        assert list(up.home.glob(f"artifacts/**/{run.id}/**/note.txt"))

    second = finish(start("up", "--prefect-port", free_port(), "--mlflow-port", free_port()))
    assert (second.returncode, "already running" in second.stderr) == (2, True)


def test_up_says_why_a_run_failed_and_sigterm_stops_a_live_run_and_the_servers(up, monkeypatch):
    from trainshed.tracking.client import open_client

    monkeypatch.setenv("TRAINSHED_HOME", str(up.home))
    deployment = requests.get(f"{up.api}/deployments/name/train/colours").json()["id"]
    typo = {"parameters": {"overrides": ["data.source=photos", "train.epoch=1"]}}
    requests.post(f"{up.api}/deployments/{deployment}/create_flow_run", json=typo)
    ended = next(line for line in up.stdout if not line.startswith("imagenette"))
    assert re.match(r"colours \(.*\): Failed\. .*Did you mean train\.epochs\?", ended)

    overrides = ["data.source=photos", "train.epochs=100000", "train.patience=null"]
    requests.post(
        f"{up.api}/deployments/{deployment}/create_flow_run", json={"parameters": {"overrides": overrides}}
    )
    eventually(lambda: any(up.home.glob("cache/train/*.checkpoints/step-*.npz")))
    assert stops_everything(up, signal.SIGTERM)
    client = open_client()
    runs = client.search_runs([client.get_experiment_by_name("train/colours").experiment_id])
    assert [run.info.status for run in runs] == ["KILLED"]


@pytest.mark.parametrize(
    ("taken", "other"), [("--prefect-port", "--mlflow-port"), ("--mlflow-port", "--prefect-port")]
)
def test_a_port_in_use_is_a_clear_error(taken, other):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        done = finish(start("up", taken, port, other, free_port()))
    assert done.returncode == 2
    assert done.stderr.endswith(f"error: Port {port} is in use. Choose another with {taken}.\n")
