import signal
import threading

import psutil
import pytest
import sqlalchemy

from support import TASKS, are_gone, eventually, finish, ran, summary_of, task
from trainshed.events import Metrics

LONG = ["train.epochs=40", "train.patience=null", "train.lr=0.001"]


def start_training(project, home, **environment):
    process = project.start(*LONG, **environment)
    eventually(lambda: any(home.glob("cache/train/*.checkpoints/step-*.npz")) or process.poll() is not None)
    return process, psutil.Process(process.pid).children(recursive=True)


def test_after_a_kill_nothing_lives_on_and_the_same_command_resumes(project, home):
    process, children = start_training(project, home, PREFECT_API_URL="")
    process.kill()
    finish(process)
    assert len(children) == 2  # The worker and the embedded Prefect server.
    eventually(lambda: are_gone(children), seconds=20)

    resumed = project.run(*LONG)
    assert task(resumed, "train")["resumed_from_step"] > 0
    curve = project.mlflow.get_metric_history(resumed["mlflow_run_id"], "val_loss")
    assert sorted(point.step for point in curve) == list(range(1, 41))
    assert not list(home.glob("cache/train/*.checkpoints"))

    unbroken = project.run(*LONG, refresh=True)
    assert ran(unbroken) == TASKS
    assert unbroken["model"]["version"] == resumed["model"]["version"] == 2  # The very same weights.


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_is_marked_so_and_keeps_its_checkpoint(project, home, stop):
    process, children = start_training(project, home)
    process.send_signal(stop)
    done = finish(process)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    assert are_gone(children)
    experiment = project.mlflow.get_experiment_by_name("train/colours").experiment_id
    assert project.mlflow.search_runs([experiment])[0].info.status == "KILLED"
    assert task(project.run(*LONG, dry_run=True), "train")["reason"] == "an unfinished run left a checkpoint"

    if stop == signal.SIGINT:
        assert task(project.run(*LONG, refresh=True), "train")["resumed_from_step"] == 0


def test_equal_runs_on_an_empty_home_train_once_and_register_once(project, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(project.root / "empty"))
    summaries = list(map(summary_of, [project.start() for _ in range(3)]))
    assert sorted(name for summary in summaries for name in ran(summary)) == sorted(TASKS)
    assert sum(summary["model"]["promoted"] for summary in summaries) == 1
    assert project.versions() == [1]


def test_a_stop_that_lands_in_a_write_leaves_mlflow_able_to_record_it():
    from trainshed.tracking.run import TrackedRun

    run = TrackedRun("stopped", "a run", {})

    def stop_after_the_insert(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO metrics"):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)

    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute", stop_after_the_insert)
    try:
        with pytest.raises(KeyboardInterrupt):
            run.log_metrics([Metrics({"loss": 0.5}, 1)])
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "after_cursor_execute", stop_after_the_insert)
        signal.signal(signal.SIGALRM, before)
    run.end("KILLED")
    assert run.client.get_run(run.id).info.status == "KILLED"
    assert eventually(lambda: run.client.get_run(run.id).data.metrics, seconds=10) == {"loss": 0.5}
