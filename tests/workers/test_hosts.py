"""A whole run over two hosts: this process's and a `trainshed worker` with a home of its own."""

import json

import pytest

from support import PROJECT_FILES, free_port, ran, task

# The same model, but worker 1 dies in its eighth step, once.
MORTAL = """
import itertools, os, pathlib
import tensorflow as tf
from trainshed.workers.network import this_worker

steps = itertools.count(1)

def step():
    if this_worker.rank == 1 and next(steps) == 8 and pathlib.Path({marker!r}).exists():
        pathlib.Path({marker!r}).unlink()
        os._exit(3)

def call(self, features, training=False):
    if training:
        tf.py_function(step, [], [])
    return 2 * features

Doubled.call = call
"""


def test_a_hosts_death_is_named_and_the_retry_gives_one_devices_model(project, host, tmp_path, capfd):
    marker = tmp_path / "marker"
    marker.touch()
    (project.root / "own_model.py").write_text(
        PROJECT_FILES["own_model.py"] + MORTAL.format(marker=str(marker))
    )
    job = [f"strategy.hosts=[127.0.0.1:{free_port()},{host.address}]", "train.checkpoint_seconds=0"]
    summary = project.run(*job)
    assert f"Worker 1 ({host.address}) died with exit status 3" in capfd.readouterr().err
    assert task(summary, "train")["resumed_from_step"] in (6, 7)
    assert summary["devices"] == "multi_worker on 2 simulated CPUs of 2 hosts, float32"
    assert summary["metrics"] == pytest.approx(project.first["metrics"], abs=1e-5)
    assert {folder.name for folder in (host.home / "cache").iterdir()} <= {"received", "keras", "matplotlib"}
    assert not [*host.home.rglob("*.npz"), *host.home.rglob("*.db")]

    def table(name):
        return json.loads(project.artifact(summary["mlflow_run_id"], name))

    assert [row[:2] for row in table("context/placement.table.json")["data"]][1] == [1, host.address]
    assert sum(row[1] for row in table("evaluate/per_class.table.json")["data"]) == 12

    host.kill()
    assert ran(project.run(*job)) == []
