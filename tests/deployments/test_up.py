import json
import re
import signal
import socket
import sqlite3
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import psutil
import pytest
import requests
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.schedules import IntervalSchedule
from prefect.states import Scheduled

from browsers import check_only_own_pages_get_in, websocket_status
from forking import forked_command
from support import are_gone, eventually, finish, free_port, ran, start, summary_of, write_image
from trainshed.config.folders import ConfigFolders
from trainshed.data.prepared import index_file
from trainshed.deployments.backlog import UNFINISHED
from trainshed.deployments.queries import client_for, runs_of, stored_deployments
from trainshed.records import SPLITS

NEVER_BLUE = """\
import keras


def build(input_shape, num_classes, width, weights):
    never_blue = keras.layers.Rescaling(1, offset=[-1000, 0, 0])
    return keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(num_classes), never_blue])
"""


def stops_everything(up, stop):
    children = psutil.Process(up.pid).children(recursive=True)
    assert len(children) >= 3
    up.send_signal(stop)
    done = finish(up)
    eventually(lambda: are_gone(children), seconds=10)
    return done.returncode == 0 and "Traceback" not in done.stderr


@contextmanager
def explaining(up, run_address):
    """A wait that runs out does not say which of the processes held things up."""
    try:
        yield
    except AssertionError as error:
        for log in sorted((up.home / "logs").iterdir()):
            error.add_note(f"--- {log.name}\n{log.read_text()[-3000:]}")
        error.add_note(up.stderr.read() if up.poll() is not None else requests.get(run_address).text)
        raise


def start_run(up, *overrides):
    """Returns its address. A bare request would be refused during another write, as just after a cancel."""
    with client_for(up.api) as client:
        deployment = client.read_deployment_by_name("train/colours")
        run = client.create_flow_run_from_deployment(deployment.id, parameters={"overrides": overrides})
    return f"{up.api}/flow_runs/{run.id}"


def one_night(up, mlflow):
    """Moves the schedule's hour to now, in place of waiting for it. Returns its MLflow run's data."""
    with client_for(up.api) as client:
        deployment = client.read_deployment_by_name("train/colours")

        def has_fired():  # Not if the hour passed before the scheduler's next round.
            soon = datetime.now(UTC) + timedelta(seconds=2)
            daily = IntervalSchedule(interval=timedelta(days=1), anchor_date=soon)
            client.update_deployment_schedule(deployment.id, deployment.schedules[0].id, schedule=daily)
            time.sleep(3)
            return runs_of(client, deployment.id, [StateType.SCHEDULED, *UNFINISHED], due_by=soon)

        def has_ended():
            time.sleep(0.3)  # The server shares its cores with the run.
            state = client.read_flow_run(run.id).state
            return state.is_final() and state

        with up.sharing_forks(flows=True):
            (run,) = eventually(has_fired)
            state = eventually(has_ended, seconds=300)
        assert run.created_by.display_value == "nightly.yaml"
        assert state.is_completed(), state.message
    experiment = mlflow.get_experiment_by_name("train/colours").experiment_id
    (tracked,) = mlflow.search_runs([experiment], f"tags.`prefect.flow_run_id` = '{run.id}'")
    return tracked.data


def tasks_run(night):
    return {tag.removeprefix("task.") for tag, value in night.tags.items() if value == "ran"}


def split_of_each_photo(up):
    folder = max(
        (up.home / "cache/prepare").glob("*/entry.json"), key=lambda file: file.stat().st_mtime
    ).parent
    return {
        name: split for split in SPLITS for name in json.loads(index_file(folder, split).read_text())["names"]
    }


def test_the_plain_prefect_command_trains_and_registers(up, monkeypatch):
    from trainshed.tracking.client import open_client
    from trainshed.tracking.run import TrackedRun

    monkeypatch.setenv("TRAINSHED_HOME", str(up.home))
    assert f"export PREFECT_API_URL={up.api}\n" in up.banner
    assert re.search(r"Schedules:\n  nightly.yaml  train/colours  every 100 d  next .*\n\n", up.banner)
    abandoned = up.abandoned.client.get_run(up.abandoned.id).info
    assert (abandoned.status, abandoned.run_name) == ("KILLED", "unended: killed")
    with client_for(up.api) as client:
        served = set(stored_deployments(client))
    assert served == {*ConfigFolders(None).recipes(), "train/colours"}
    assert {"train/digits", "train/images", "benchmark/towers", "search/images", "finetune/qa"} < served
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
    image = requests.get(f"{up.mlflow}/get-artifact", {"run_id": run_id, "path": "evaluate/curves.png"})
    assert image.content.startswith(b"\x89PNG")

    # The UI's table of versions gets no internal tags, and programs get them all.
    def tags_under(prefix):
        found = requests.get(f"{up.mlflow}/{prefix}/2.0/mlflow/model-versions/search").json()
        return {tag["key"] for tag in found["model_versions"][0]["tags"] if "trainshed" in tag["key"]}

    assert tags_under("ajax-api") == {"trainshed.verdict"} < tags_under("api")

    # The command line finds `up` by itself, and shares its cache.
    summary = summary_of(forked_command("run", "train/imagenette", *overrides, "--json", cwd=up.root))
    assert ran(summary) == []
    assert summary["mlflow_url"].startswith(up.mlflow)
    completed = {"flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}}
    assert requests.post(f"{up.api}/flow_runs/count", json=completed).json() == 2

    # What was first logged through MLflow's server can be logged to without it.
    for store in (up.mlflow, ""):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
        run = TrackedRun("through the server", "a run", {}, open_client())
        run.log_text("kept", "note.txt")
        assert list(up.home.glob(f"artifacts/**/{run.id}/**/note.txt"))

    ports = ["--prefect-port", free_port(), "--mlflow-port", free_port()]
    second = finish(forked_command("up", *ports, cwd=up.root))
    assert (second.returncode, "already running" in second.stderr) == (2, True)


def test_both_servers_serve_their_own_pages_and_refuse_other_sites(up):
    check_only_own_pages_get_in(f"{up.api}/flow_runs/count")
    check_only_own_pages_get_in(f"{up.mlflow}/ajax-api/2.0/mlflow/experiments/search", b'{"max_results": 1}')
    assert websocket_status(f"{up.api}/events/in", Origin="http://127.0.0.1:8888") == 403
    prefect = up.api.removesuffix("/api")
    for page in (prefect, up.mlflow):
        assert "<html" in requests.get(page, headers={"Host": "localhost:14200"}).text
    assert requests.get(f"{prefect}/ui-settings").json()["api_url"] == "/api"  # So its origin is its own.
    modes = [(up.home / name).stat().st_mode & 0o777 for name in (".", "mlflow.db", "prefect/prefect.db")]
    assert modes == [0o700, 0o600, 0o600]


def test_a_link_to_a_run_opens_in_prefects_new_ui(up):
    prefect, browser = up.api.removesuffix("/api"), {"Accept": "text/html"}
    for page in ("/", "/runs/flow-run/1?tab=Logs", "/v2/runs"):
        opened = requests.get(prefect + page, headers=browser)
        assert opened.ok and opened.url.rstrip("/") == f"{prefect}/v2{page.removeprefix('/v2')}".rstrip("/")
    assert requests.get(f"{up.api}/health", headers=browser).json() is True
    assert not requests.get(f"{prefect}/runs", headers=browser, cookies={"prefect_ui_version": "v1"}).history
    for page in ("/runs", "/v2/runs"):
        assert requests.get(prefect + page, headers=browser | {"Host": "site.example"}).status_code == 403


def test_scheduled_retraining_ships_only_better_models_and_a_rollback_holds(up, notifications, monkeypatch):
    from trainshed.tracking.client import open_client
    from trainshed.tracking.registry import Registry

    monkeypatch.setenv("TRAINSHED_HOME", str(up.home))
    mlflow = open_client()
    registry = Registry(mlflow, "nightly")

    def photos_arrive(*colours):
        for colour in colours:
            for seed in range(40):
                write_image(up.root / "growing" / colour / f"{seed}.png", colour, seed)

    # A first run promotes.
    photos_arrive("red", "green")
    first_night = one_night(up, mlflow)
    assert first_night.metrics["decoded_pictures"] == 80
    assert registry.aliases() == {"champion": 1}
    assert (first_night.tags["mlflow.runName"], first_night.tags["mlflow.user"]) == (
        "nightly: promoted v1",
        "Zoë",
    )
    ended = next(line for line in up.stdout if line.startswith("colours"))
    assert "Completed. nightly version 1 (champion: the first" in ended
    before = split_of_each_photo(up)
    assert (len(before), set(before.values())) == (80, set(SPLITS))

    # An unchanged run trains nothing.
    assert tasks_run(one_night(up, mlflow)) == set()
    assert len(registry.versions()) == 1

    # Added photos decode only themselves and move no old one. The model that knows them takes over.
    photos_arrive("blue")
    assert one_night(up, mlflow).metrics["decoded_pictures"] == 40
    after = split_of_each_photo(up)
    assert len(after) == 120 and before.items() < after.items()
    assert registry.aliases() == {"champion": 2}
    assert registry.version(2).verdict == "champion in place of version 1: it is better"

    # A worse challenger stays out.
    code = up.root / "own_model.py"
    sound = code.read_text()
    code.write_text(NEVER_BLUE)
    assert tasks_run(one_night(up, mlflow)) == {"train", "evaluate", "register"}
    assert registry.aliases() == {"champion": 2, "challenger": 3}
    assert "stays champion: it is worse; it is also held" in registry.version(3).verdict
    code.write_text(sound)

    # A rollback holds, though the next run arrives at version 2 again, which is the better.
    done = finish(forked_command("promote", "nightly", 1, cwd=up.root))
    assert done.returncode == 0, done.stderr
    assert one_night(up, mlflow).tags["model"] == "nightly/2"
    assert registry.aliases() == {"champion": 1, "challenger": 3}

    eventually(lambda: len(notifications) >= 4)
    first, better, held, rollback = notifications
    assert held.startswith("nightly is held: on class blue, its recall is 0.000")
    assert first.startswith("nightly is now version 1: champion: the first")
    assert better.startswith("nightly is now version 2: champion in place of version 1")
    assert rollback == "nightly is now version 1: promoted by hand"

    # What the schedule takes from the environment is in neither database, and in no log or artifact.
    assert first_night.params["model.weights"] == "https://host/${oc.env:SHARE_KEY}/weights"
    files = [file for file in up.home.rglob("*") if file.is_file()]
    assert [file for file in files if up.share_key.encode() in file.read_bytes()] == []


def test_a_run_that_is_asked_for_during_another_write_needs_the_retries_of_prefects_client(up):
    """Prefect reads and then writes in one transaction, and for that SQLite does not wait for its lock."""
    with client_for(up.api) as client:
        deployment = client.read_deployment_by_name("train/digits").id
    other = sqlite3.connect(up.home / "prefect/prefect.db", timeout=60, check_same_thread=False)
    answers = []

    def end_the_other_write(response):
        if response.url.path.endswith("create_flow_run"):
            answers.append(response.status_code)
            other.rollback()

    hooks = {"event_hooks": {"response": [end_the_other_write]}}
    tomorrow = Scheduled(scheduled_time=datetime.now(UTC) + timedelta(days=1))
    with closing(other), SyncPrefectClient(up.api, httpx_settings=hooks) as client:
        other.execute("BEGIN IMMEDIATE")
        run = client.create_flow_run_from_deployment(deployment, state=tomorrow)
        client.delete_flow_run(run.id)
    assert (answers[0], answers[-1]) == (503, 201)


def test_a_failure_is_told_and_a_cancel_and_sigterm_stop_a_live_run(up, notifications, monkeypatch):
    from trainshed.tracking.client import open_client

    monkeypatch.setenv("TRAINSHED_HOME", str(up.home))
    with up.sharing_forks(flows=True):
        start_run(up, "data.source=photos", "train.epoch=1")
        ended = next(line for line in up.stdout if "Failed" in line)
    assert re.match(r"colours \(.*\): Failed\. .*Did you mean train\.epochs\?", ended)
    (told,) = eventually(lambda: [text for text in notifications if text.startswith("train/colours failed")])
    assert told.endswith("Did you mean train.epochs?")

    # `status` has that run, which never reached MLflow, and the schedule, though SHARE_KEY is not set for it.
    def check_status(is_served):
        models = {
            each["name"]: each
            for each in summary_of(forked_command("status", "--json", cwd=up.root))["models"]
        }
        assert models["colours"]["runs"][-1]["error"].endswith("Did you mean train.epochs?")
        upcoming = models["nightly"]["next_run"]
        assert (upcoming["schedule"], upcoming["is_served"]) == ("nightly.yaml", is_served)
        assert models.get("imagenette", {}).get("next_run") is None  # Its schedule is paused.

    check_status(is_served=True)

    overrides = ["data.source=photos", "train.epochs=100000", "train.patience=null"]

    def start_training():
        before = set(up.home.glob("cache/train/*.checkpoints/step-*.npz"))
        address = start_run(up, *overrides)
        with explaining(up, address):
            eventually(lambda: set(up.home.glob("cache/train/*.checkpoints/step-*.npz")) - before)
        return address

    with up.sharing_forks():
        cancelled = start_training()
    requests.post(f"{cancelled}/set_state", json={"state": {"type": "CANCELLING"}}).raise_for_status()
    eventually(lambda: requests.get(cancelled).json()["state_type"] == "CANCELLED")
    start_training()
    assert stops_everything(up, signal.SIGTERM)
    client = open_client()
    runs = client.search_runs([client.get_experiment_by_name("train/colours").experiment_id])
    assert [run.info.status for run in runs if run.info.status != "FINISHED"] == ["KILLED"] * 2
    assert {run.info.run_name for run in runs if run.info.status == "KILLED"} == {"colours: killed"}
    check_status(is_served=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("taken", "other"), [("--prefect-port", "--mlflow-port"), ("--mlflow-port", "--prefect-port")]
)
def test_a_port_in_use_is_a_clear_error(taken, other):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        done = finish(start("up", taken, port, other, free_port()))
    assert done.returncode == 2
    assert done.stderr.endswith(f"error: Port {port} is in use. Choose another with {taken}.\n")
