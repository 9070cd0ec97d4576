"""A home that a released commit made, with that commit's own code, and that was then moved."""

import io
import os
import signal
import subprocess
import sys
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from forking import forked_workers
from made_jets import write_jets
from made_questions import made_questions, write_lines
from support import REPOSITORY, STARTUP, Project, finish, free_port, start, write_classes, write_files
from trainshed.cache.atomic import read_json
from trainshed.workers.group import Workers

RELEASE = "fe44aa4"
RECIPES = {
    "conf/recipe/train/colours.yaml": """\
defaults: [/model: convnet]
data: {source: photos, image_size: 8, val_share: 0.2}
train: {epochs: 4, batch_size: 8, lr: 0.01}
""",
    "conf/recipe/train/particles.yaml": """\
defaults: [jets]
data: {source: jets.npz}
model: {phi_sizes: [8, 8], f_sizes: [8]}
train: {epochs: 8, batch_size: 16, lr: 0.02}
""",
    "conf/recipe/train/paint.yaml": """\
defaults: [unet, override /model: painter]
data: {source: photos, image_size: 8, channels: 3, val_share: 0.2}
train: {epochs: 4, batch_size: 8, lr: 0.15}
evaluate: {steps: 4}
""",
    "conf/recipe/finetune/riddles.yaml": """\
defaults: [qa]
data: {source: questions.jsonl, window: 40, stride: 12}
model: {pretrained: bert, dropout: 0}
train: {epochs: 2, lr: 0.01}
""",
    "conf/model/painter.yaml": "_target_: painter.build\n",
    "painter.py": """\
import keras
from keras import layers


def build(input_shape, num_classes):
    images, times, labels = inputs = keras.Input(input_shape), keras.Input(()), keras.Input((), dtype="int64")
    colour = layers.Embedding(num_classes + 1, input_shape[-1], "zeros")(labels)[:, None, None]
    blur = layers.Conv2D(input_shape[-1], 3, padding="same", kernel_initializer="zeros")(images)
    return keras.Model(inputs, (colour - images) / (1.1 - times[:, None, None, None]) + blur / 100)
""",
    "conf/schedule/nightly.yaml": """\
version: 1
recipe: train/colours
interval: 100d
timezone: Europe/Berlin
overrides: [seed=5]
""",
}


@contextmanager
def serving_a_home(root, home, **environment):
    """Run `trainshed up` in `root`, and yield the addresses of Prefect's API and of MLflow."""
    ports = free_port(), free_port()
    options = ["--prefect-port", ports[0], "--mlflow-port", ports[1], "--config-dir", "conf"]
    process = start("up", *options, cwd=root, TRAINSHED_HOME=home, **environment)
    try:
        assert any("Ctrl-C" in line for line in process.stdout), process.stderr.read()
        yield f"http://127.0.0.1:{ports[0]}/api", f"http://127.0.0.1:{ports[1]}"
    finally:
        process.send_signal(signal.SIGTERM)
        finish(process)


def check_out(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone that holds the commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def write_project(root):
    write_files(root, RECIPES)
    write_classes(root / "photos/train", 15)
    write_classes(root / "photos/val", 4, first_seed=100)
    write_jets(root / "jets.npz")
    write_lines(root / "questions.jsonl", made_questions(200))
    with forked_workers("torch"), closing(Workers(root / "worker.log")) as workers:
        workers.any().call("on_torch:make_encoder", folder=root / "bert")


@pytest.fixture(scope="module")
def _released(tmp_path_factory, prefect_url):
    root, code = tmp_path_factory.mktemp("project"), check_out(RELEASE, tmp_path_factory.mktemp("release"))
    write_project(root)
    first_home, path = root / "first home", os.pathsep.join(map(str, [code / "src", code / "tests", STARTUP]))
    # Today's fork servers hold today's code.
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_FORKS")}
    with serving_a_home(root, first_home, PYTHONPATH=path) as (api, _):
        done = subprocess.run(
            [sys.executable, "-P", Path(__file__).with_name("fill_home.py"), code],
            cwd=root,
            env=environment | {"PYTHONPATH": path, "TRAINSHED_HOME": str(first_home), "PREFECT_API_URL": api},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(
        project=Project(root, prefect_url),
        first_home=first_home,
        home=first_home.rename(root / "home"),
        said=read_json(root / "said.json"),
        up=lambda: serving_a_home(root, root / "home"),
    )


@pytest.fixture
def released(_released, monkeypatch):
    """Shared by the tests, in their order. `said` holds what the release itself printed and returned."""
    monkeypatch.setenv("TRAINSHED_HOME", str(_released.home))
    monkeypatch.chdir(_released.project.root)
    yield _released
    assert not _released.first_home.exists()
