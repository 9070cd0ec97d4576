"""A result rests on whatever the user's code has really read."""

import json
import shutil
import signal
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from safetensors.numpy import save_file

from steering import EVERY_STEP, Steering
from support import PROJECT_FILES, Project, command, finish, ran, task, write_files
from trainshed.cache.dependencies import changed_dependencies

SCALED = """
import pathlib
FACTOR = float(pathlib.Path(__file__).with_name("factor.txt").read_text())
plain = build

def build(*arguments, **options):
    return keras.Sequential([keras.layers.Rescaling(FACTOR), plain(*arguments, **options)])
"""
READING = """
import importlib, os, pathlib, sqlite3, tempfile
import h5py, numpy, safetensors
import tensorflow as tf

HERE = pathlib.Path(__file__).parent
plain = build

def build(*arguments, **options):
    h5py.File(HERE / "weights.h5").close()
    safetensors.safe_open(HERE / "weights.safetensors", "np")
    tf.io.read_file(os.path.join(HERE, "by_tensorflow.txt"))
    tf.io.gfile.listdir(str(HERE / "backbone"))
    numpy.load("relative.npy")
    sqlite3.connect(HERE / "table.db").close()
    importlib.import_module("own_" + "plugin")
    importlib.import_module("xx" + "hash")
    list((HERE / "listed").glob("*.txt"))
    (HERE / "optional.txt").exists()
    with open(HERE / "own.log", "a") as log, tempfile.TemporaryDirectory() as scratch:
        log.write("built")
        h5py.File(f"{scratch}/scratch.h5", "w").close()
        h5py.File(f"{scratch}/scratch.h5").close()
    keras.layers.Dense(1, name="photos")
    return plain(*arguments, **options)
"""
PREPARING = """
import pathlib
import pyarrow.parquet
from trainshed.problems.images.data import prepare as plain

def prepare(*arguments, **options):
    pyarrow.parquet.read_table(pathlib.Path(__file__).parents[1] / "extra.parquet")
    return plain(*arguments, **options)
"""
READ = [
    *("weights.h5", "weights.safetensors", "by_tensorflow.txt", "backbone/variables"),
    *("relative.npy", "table.db", "own_plugin.py", "listed/new.txt", "optional.txt"),
]


def scaled_by(project, factor):
    write_files(project.root, {"own_model.py": PROJECT_FILES["own_model.py"] + SCALED, "factor.txt": factor})


def why_train(project):
    return task(project.run(dry_run=True), "train")["reason"]


def test_a_changed_file_retrains_and_a_rollback_does_not_hold_that_back(project, capsys):
    scaled_by(project, "0.5")
    first = project.run()
    listed = json.loads(project.artifact(first["mlflow_run_id"], "train/dependencies.json"))["dependencies"]
    assert list(listed) == [f"file {project.root / 'factor.txt'}"]
    scaled_by(project, "0.5")
    assert ran(project.run()) == []

    command(capsys, "promote", "colours", 2)
    command(capsys, "promote", "colours", 1)
    scaled_by(project, "2")
    second = project.run()
    assert task(second, "train")["reason"] == f"{project.root / 'factor.txt'} changed"
    assert second["metrics"]["test_loss"] != first["metrics"]["test_loss"]
    assert second["model"]["gate"]["champion_version"] == 1

    copy = Project(shutil.copytree(project.root, project.root.with_suffix(".copy")), project.prefect_url)
    assert why_train(copy) == ""
    scaled_by(copy, "3")
    assert why_train(copy) == f"{copy.root / 'factor.txt'} changed"


def test_every_way_to_read_counts_and_nothing_that_is_written(project, monkeypatch):
    monkeypatch.chdir(project.root)
    write_files(project.root, dict.fromkeys([*READ[:-2], "listed/old.txt"], ""))
    write_files(project.root, {"own_model.py": PROJECT_FILES["own_model.py"] + READING})
    h5py.File("weights.h5", "w").close()
    save_file({"kernel": np.zeros(1)}, "weights.safetensors")
    np.save("relative.npy", np.zeros(1))
    project.run()
    write_files(project.root, {"own.log": "tidied", "photos/notes.txt": "", "own_notes.py": ""})
    assert "train" not in ran(project.run())

    for file in map(Path, READ):
        before = file.read_bytes() if file.exists() else None
        file.write_bytes(b"# changed")
        assert str(project.root / file.parts[0]) in why_train(project)
        file.unlink() if before is None else file.write_bytes(before)
    write_files(project.root, {"libraries/xxhash-99.0.dist-info/METADATA": "Name: xxhash\nVersion: 99.0\n"})
    monkeypatch.syspath_prepend(project.root / "libraries")
    (entry,) = (project.root / "home/cache/train").glob("*/report/dependencies.json")
    assert "xxhash" in changed_dependencies(entry, [])


def test_a_checkpoint_from_before_the_change_is_not_resumed(project):
    steering = Steering(project)
    with (project.root / "own_model.py").open("a") as module:
        module.write(SCALED)
    write_files(project.root, {"factor.txt": "0.5"})
    flow = project.fork(EVERY_STEP)
    steering.waiting_worker(flow)
    flow.send_signal(signal.SIGKILL)
    finish(flow)
    steering.go_on()
    assert why_train(project) == "an unfinished run left a checkpoint"
    write_files(project.root, {"factor.txt": "2"})
    assert task(project.run(), "train").get("resumed_from_step", 0) == 0


def test_each_trial_of_a_search_rests_on_a_file_that_only_the_first_one_read(project):
    def trained():
        summary = project.search("train.lr=0.01,0.02", "search.parallel=1")
        return ran(summary).count("train")

    scaled_by(project, "0.5")
    assert trained() == 2
    scaled_by(project, "2")
    assert trained() == 2


def test_a_file_that_is_read_and_then_written_back_is_an_input(project):
    rewriting = 'pathlib.Path(__file__).with_name("factor.txt").write_text(str(FACTOR))\n'
    code = PROJECT_FILES["own_model.py"] + SCALED + rewriting
    write_files(project.root, {"own_model.py": code, "factor.txt": "0.5"})
    project.run()
    assert why_train(project) == ""
    write_files(project.root, {"factor.txt": "2.0"})
    assert why_train(project) == f"{project.root / 'factor.txt'} changed"


def test_a_problem_of_ones_own_rests_on_what_a_librarys_c_code_reads(project, monkeypatch):
    table = project.root / "extra.parquet"
    steps = {
        f"own_problem/{step}.py": f"from trainshed.problems.images.{step} import *"
        for step in ("settings", "train", "evaluate", "predictor")
    }
    write_files(project.root, steps | {"own_problem/__init__.py": "", "own_problem/data.py": PREPARING})
    monkeypatch.syspath_prepend(project.root)
    pd.DataFrame({"value": [1]}).to_parquet(table)
    own = ("data.problem=own_problem", "register.name=own")
    project.run(*own)
    assert ran(project.run(*own, dry_run=True)) == []
    pd.DataFrame({"value": [2]}).to_parquet(table)
    assert task(project.run(*own, dry_run=True), "prepare")["reason"] == f"{table} changed"
