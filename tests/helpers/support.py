"""Small inputs, and ways to drive the product as a user does."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import requests
from PIL import Image

import trainshed
from forking import forked_command
from trainshed.cli.main import main
from trainshed.data.images.prepare import prepare
from trainshed.data.sources.fetch import fetch, open_source
from trainshed.events import WarningEvent
from trainshed.problems.images.settings import Data
from trainshed.problems.problem import Problem
from trainshed.records import REPORT
from trainshed.tracking.location import tracking_uri

REPOSITORY = Path(__file__).parents[2]
STARTUP = REPOSITORY / "tests/helpers" / "startup"
BIN = Path(sys.executable).parent
TASKS = ["download", "prepare", "validate", "context", "train", "evaluate", "register"]
IMAGES = Problem("trainshed.images")
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}

PROJECT_FILES = {
    "conf/recipe/train/colours.yaml": """\
# @package _global_
# Tells red from green from blue.
defaults:
  - /model: own
data: {image_size: 8, val_share: 0.2}
train: {epochs: 3, batch_size: 8, lr: 0.01}
""",
    "conf/model/own.yaml": "_target_: own_model.build\nwidth: 8\n",
    "own_model.py": """\
import keras

from own_helper import ACTIVATION


class Doubled(keras.layers.Layer):
    def call(self, features):
        return 2 * features


def build(input_shape, num_classes, width):
    print("chatter from the model")
    layers = [keras.layers.Flatten(), keras.layers.Dense(width, ACTIVATION), Doubled()]
    return keras.Sequential([*layers, keras.layers.Dense(num_classes)])
""",
    "own_helper.py": 'ACTIVATION = "relu"\n',
    "own_notes.py": "TODO = 'nothing imports this'\n",
}


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def write_image(path, colour="red", seed=0):
    noise = np.random.default_rng([seed, *COLOURS[colour]]).integers(-40, 40, (12, 12, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + COLOURS[colour]).astype(np.uint8)).save(path, "PNG")
    return path


def write_classes(folder, each=10, first_seed=0):
    for colour in COLOURS:
        for seed in range(first_seed, first_seed + each):
            write_image(folder / colour / f"{seed}.png", colour, seed)
    return folder


def write_photos(folder):
    write_classes(folder / "train", 15)
    write_classes(folder / "val", 4, first_seed=100)
    return folder


def prepared(source, scratch, **settings):
    return prepared_by(prepare, Data(**{"source": str(source), "image_size": 8, **settings}), scratch)


def prepared_by(prepare, data, scratch):
    """`download` and `prepare`, with no flow around them."""
    out = scratch / f"prepared-{time.monotonic_ns()}"
    (out / "download").mkdir(parents=True)
    (out / REPORT).mkdir()
    fetched = fetch(data, out / "download").model_copy(update={"entry": str(out / "download")})
    return prepare(open_source(fetched, data), data, out).model_copy(update={"entry": str(out)})


def warnings(events):
    return "\n".join(event.text for event in events if isinstance(event, WarningEvent))


def ran(summary):
    return [task["name"] for task in summary["tasks"] if not task["cached"]]


def task(summary, name):
    return next(task for task in summary["tasks"] if task["name"] == name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)
    return value


def are_gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))


def start(*arguments, program="trainshed", cwd=None, **environment):
    return subprocess.Popen(
        [BIN / program, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=400)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def command(capsys, *arguments):
    """In this process, which saves the imports."""
    capsys.readouterr()
    status = main(list(map(str, arguments)))
    return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())


@contextmanager
def serving(name, scratch, missing=()):
    """`mlflow models serve`, without trainshed and `missing`. Yields a function that posts a body."""
    write_files(scratch, {f"without/{each}.py": "raise ImportError" for each in ("trainshed", *missing)})
    port = free_port()
    arguments = [
        "models",
        "serve",
        "-m",
        name if isinstance(name, Path) else f"models:/{name}@champion",
        "--env-manager",
        "local",
        "-p",
        str(port),
    ]
    environment = {
        "MLFLOW_TRACKING_URI": tracking_uri(),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{scratch / 'without'}{os.pathsep}{STARTUP}",
        "HF_HUB_OFFLINE": "1",
    }

    def listens():
        assert server.poll() is None
        with socket.socket() as caller:
            return caller.connect_ex(("127.0.0.1", port)) == 0

    def post(body):
        eventually(listens)
        return requests.post(f"http://127.0.0.1:{port}/invocations", json=body).json()["predictions"]

    with subprocess.Popen(
        [BIN / "mlflow", *arguments], env=os.environ | environment, cwd=scratch, start_new_session=True
    ) as server:
        try:
            yield post
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def held_by_prefect(client, flow_run):
    """Return all the text that Prefect stores about a flow run."""
    runs = {"flow_runs": {"id": {"any_": [flow_run]}}}
    requests = {
        **{f"/{kind}/filter": runs for kind in ("flow_runs", "task_runs", "artifacts")},
        "/logs/filter": {"logs": {"flow_run_id": {"any_": [flow_run]}}},
        "/events/filter": {"filter": {"any_resource": {"id": [f"prefect.flow-run.{flow_run}"]}}},
    }
    return "".join(client.request("POST", path, json=body).text for path, body in requests.items())


def summary_of(process):
    done = finish(process)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@dataclass
class Project:
    """A user's folder: photos, a recipe, and a model of their own."""

    root: Path
    prefect_url: str
    first: dict | None = None  # The summary of its first run.

    recipe = "train/colours"
    name = "colours"  # Of its registered model.
    framework = "keras"
    environment = {}
    builds_on = None  # Another class of project, whose trained folder this one starts from.

    @property
    def photos(self):
        return self.root / "photos"

    @property
    def mlflow(self):
        from trainshed.tracking.client import open_client

        return open_client()

    def create(self):
        write_files(self.root, PROJECT_FILES)
        write_photos(self.photos)

    def connected(self):
        from prefect.settings import PREFECT_API_URL, temporary_settings

        return temporary_settings({PREFECT_API_URL: self.prefect_url})

    def run(self, *overrides, recipe=None, **options):
        with self.connected():
            overrides = [f"data.source={self.photos}", *overrides]
            return trainshed.run(recipe or self.recipe, overrides, config_dir=self.root / "conf", **options)

    def search(self, *overrides, **options):
        return self.run(
            "search.recipe=colours", "search.space=null", *overrides, recipe="search/images", **options
        )

    def start(self, *arguments, recipe="train/colours", by=start, **environment):
        command = ["run", recipe, "data.source=photos", "--config-dir", "conf", "--json", *arguments]
        return by(*command, cwd=self.root, **{"PREFECT_API_URL": self.prefect_url, **environment})

    def fork(self, *arguments, **options):
        return self.start(*arguments, by=forked_command, **options)

    def artifact(self, run_id, name):
        return Path(self.mlflow.download_artifacts(run_id, name, self.root)).read_bytes()

    def model_folder(self, name=None, version=1):
        return Path(
            self.mlflow.get_model_version(name or self.name, str(version)).source.removeprefix("file://")
        )

    def versions(self, name=None):
        found = self.mlflow.search_model_versions(f"name = '{name or self.name}'")
        return sorted(int(each.version) for each in found)

    def aliases(self, name=None):
        aliases = self.mlflow.get_registered_model(name or self.name).aliases
        return {alias: int(version) for alias, version in aliases.items()}
