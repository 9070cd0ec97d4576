import json
import shlex
import signal
import threading

import psutil
import pytest

import steering
import trainshed
from made_jets import make_jets, write_jets
from support import PROJECT_FILES, are_gone, eventually, ran, task
from trainshed import InputError, RunError
from trainshed.cli.main import main

SMALL = ["model.f_sizes=[8]", "train.epochs=8", "train.batch_size=32", "train.lr=0.03", "data.val_share=0.2"]

# Width 5 is killed as if out of memory, 6 raises, and every model says where it is built.
MOODY = """
import os, signal

plain = build

def build(input_shape, num_classes, width):
    print("BUILT", width, os.getpid(), len(os.sched_getaffinity(0)))
    if width == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    return plain(input_shape, num_classes, width if width != 6 else 1 / 0)
"""


def statuses(summary):
    return ["cached" if trial["cached"] else trial["status"] for trial in summary["trials"]]


def test_a_grid_of_pfns_runs_once_widens_and_gives_a_winner(project, capsys):
    test_jets, test_labels = make_jets(40, seed=1)
    write_jets(project.root / "test.npz", X=test_jets, y=test_labels)
    given = [
        f"data.source={write_jets(project.root / 'jets.npz')}",
        f"data.test_source={project.root / 'test.npz'}",
        *SMALL,
    ]

    def search(sizes, **options):
        with project.connected():
            return trainshed.run("search/pfn", [*given, f"model.phi_sizes={sizes}"], **options)

    first = search("[8,8],[12,4]")
    assert statuses(first) == ["completed"] * 2
    assert sorted(ran(first)) == sorted(
        ["download", "prepare", "context", *["train", "score"] * 2, "rank", "evaluate", "register"]
    )
    best = min(first["trials"], key=lambda trial: trial["metrics"]["val_loss"])
    assert (first["best"]["overrides"], best["rank"]) == (best["overrides"], 1)
    assert first["metrics"]["test_auc"] > first["metrics"]["baseline_auc"] + 0.2
    assert first["model"].items() >= {"name": "jets", "version": 1, "promoted": True}.items()

    parent = first["mlflow_run_id"]
    for trial, sizes in zip(first["trials"], ("[8, 8]", "[12, 4]"), strict=True):
        child = project.mlflow.get_run(trial["mlflow_run_id"]).data
        assert (child.tags["mlflow.parentRunId"], child.params["model.phi_sizes"]) == (parent, sizes)
        assert child.metrics["kept_val_auc"] == trial["metrics"]["val_auc"]
        assert trial["metrics"]["val_loss"] == pytest.approx(min(trial["curves"]["val_loss"]), abs=1e-5)
        assert not [name for name in [*child.metrics, *trial["metrics"]] if "test" in name]
    assert json.loads(project.artifact(parent, "rank/leaderboard.table.json"))["data"][0][:2] == [
        1,
        best["number"],
    ]
    for image in ("rank/space.png", "evaluate/roc.png"):
        assert project.artifact(parent, image).startswith(b"\x89PNG")

    with project.connected():
        assert main([*shlex.split(project.artifact(parent, "rank/best.txt").decode())[1:], "--json"]) == 0
    assert ran(json.loads(capsys.readouterr().out)) == ["context"]
    assert ran(search("[8,8],[12,4]")) == []
    assert statuses(search("[4],[8,8],[12,4]", dry_run=True)) == ["planned", "cached", "cached"]
    assert statuses(search("[4],[8,8],[12,4]")) == ["completed", "cached", "cached"]


def test_failures_end_one_trial_each_and_leave_no_trace_in_the_others(project):
    (project.root / "own_model.py").write_text(PROJECT_FILES["own_model.py"] + MOODY)
    summary = project.search(
        "model.width=5,6,8",
        "train.lr=1e30,0.01",
        "train.optimizer=sgd",
        "search.parallel=1",
        "train.retries=0",
    )
    assert statuses(summary) == ["failed"] * 5 + ["completed"]
    for trial, cause in zip(
        summary["trials"][::2], ("lack of memory", "ZeroDivisionError", "The loss became"), strict=True
    ):
        assert cause in trial["reason"]
        assert project.mlflow.get_run(trial["mlflow_run_id"]).info.status == "FAILED"
    assert "Trials 1, 2, 3, 4, 5 failed." in " ".join(summary["warnings"])
    with pytest.raises(RunError, match=r"All 2 trial\(s\) failed. model.width=5: The worker was killed"):
        project.search("model.width=5,6", "train.retries=1")
    with pytest.raises(InputError, match="validation examples, and there are none"):
        project.search("seed=1,2", "data.val_share=0")


def test_trials_share_warm_workers_and_give_the_same_models_in_any_order(project):
    (project.root / "own_model.py").write_text(PROJECT_FILES["own_model.py"] + MOODY)
    one_by_one = project.search("model.width=7,8,9", "search.parallel=1", "search.cpus_per_trial=1")
    log = project.artifact(one_by_one["mlflow_run_id"], "worker.log").decode()
    [(_, cores)] = {tuple(line.split()[2:]) for line in log.splitlines() if line.startswith("BUILT")}
    assert cores == "1"
    side_by_side = project.search("model.width=9,8,7", "search.cpus_per_trial=1", refresh=True)
    digests = [[trial["model_digest"] for trial in each["trials"]] for each in (one_by_one, side_by_side)]
    assert digests[0] == digests[1][::-1]
    assert len(set(digests[0])) == 3


def test_a_pruned_trial_stores_no_result_and_its_worker_takes_the_next(project):
    job = ["train.epochs=30", "train.patience=null"]
    pruning = [
        "train.lr=0.01,1e-7,0.02",
        "search.prune=true",
        "search.prune_after_trials=1",
        "search.parallel=1",
    ]
    summary = project.search(*job, *pruning)
    assert statuses(summary) == ["completed", "pruned", "completed"]
    pruned = summary["trials"][1]
    assert (len(pruned["curves"]["val_loss"]), pruned["rank"]) == (2, None)
    assert "median" in project.mlflow.get_run(pruned["mlflow_run_id"]).data.tags["pruned"]
    planned = task(project.run(*job, "train.lr=1e-7", dry_run=True), "train")
    assert (planned["cached"], planned["reason"]) == (False, "an unfinished run left a checkpoint")
    again = project.search(*job, *pruning)
    assert (ran(again), again["trials"][1]["status"], statuses(again)) == ([], "pruned", ["cached"] * 3)
    assert len(project.mlflow.get_metric_history(again["trials"][1]["mlflow_run_id"], "val_loss")) == 2


AXES = ["train.epochs=3,60", "train.patience=5"]  # The first point is the one that the project has trained.


def is_training(home):
    return any(home.glob("cache/train/*.checkpoints/step-*.npz"))


def writes_a_log(process, home):
    return any(file.path.startswith(str(home / "logs")) for file in process.info["open_files"] or ())


def test_a_killed_search_leaves_no_worker_and_no_running_trial_and_goes_on(project, home):
    process = project.fork("search.recipe=colours", "search.space=null", *AXES, recipe="search/images")
    eventually(lambda: is_training(home) or process.poll() is not None)
    workers = [each for each in psutil.process_iter(["open_files"]) if writes_a_log(each, home)]
    process.kill()
    assert workers
    eventually(lambda: are_gone(workers), seconds=20)
    resumed = project.search(*AXES)
    assert statuses(resumed) == ["cached", "completed"]
    assert max(each["resumed_from_step"] for each in resumed["tasks"]) > 0
    assert set(steering.statuses(project.mlflow, "search/images")) == {"FINISHED", "KILLED"}


def test_ctrl_c_stops_the_trials_and_marks_their_runs(project, home):
    def press():
        eventually(lambda: is_training(home))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        project.search("train.epochs=100000", "train.patience=null", "seed=1,2,3", "search.parallel=2")
    runs = project.mlflow.search_runs([project.mlflow.get_experiment_by_name("search/images").experiment_id])
    assert {run.info.status for run in runs} == {"KILLED"}
    assert len(runs) in (2, 3)  # The third trial never began.
