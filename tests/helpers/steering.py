"""The project's model, made to wait in its eighth step, which is in the middle of the second epoch."""

import psutil

from support import PROJECT_FILES, eventually

EVERY_STEP = "train.checkpoint_seconds=0"
WAITING = """
import itertools, os, pathlib, time
import tensorflow as tf

steps = itertools.count(1)

def step():
    if next(steps) == 8 and (signal := pathlib.Path({signal!r})).exists():
        signal.write_text(str(os.getpid()))
        while signal.exists():
            time.sleep(0.02)

def call(self, features, training=False):
    if training:
        tf.py_function(step, [], [])
    return 2 * features

Doubled.call = call
"""


class Steering:
    """The weights stay those of the project's first run."""

    def __init__(self, project):
        self.signal = project.root / "wait"
        code = PROJECT_FILES["own_model.py"] + WAITING.format(signal=str(self.signal))
        (project.root / "own_model.py").write_text(code)
        self.signal.touch()

    def waiting_worker(self, flow):
        eventually(lambda: self.signal.read_text() or flow.poll() is not None)
        assert flow.poll() is None, flow.said
        return psutil.Process(int(self.signal.read_text()))

    def go_on(self):
        self.signal.unlink()


def steps_of(client, run_id, name="val_loss"):
    return sorted(point.step for point in client.get_metric_history(run_id, name))


def statuses(client, recipe="train/colours"):
    """The latest first."""
    runs = client.search_runs([client.get_experiment_by_name(recipe).experiment_id])
    return [run.info.status for run in runs]
