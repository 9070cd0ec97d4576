from steering import statuses
from support import TASKS, command, ran, summary_of


def test_four_equal_runs_on_an_empty_home_train_once_and_register_once(project, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(project.root / "empty"))
    summaries = list(map(summary_of, [project.fork() for _ in range(4)]))
    assert sorted(name for summary in summaries for name in ran(summary)) == sorted(TASKS)
    assert sum(summary["model"]["promoted"] for summary in summaries) == 1
    assert project.versions() == [1]
    assert statuses(project.mlflow) == ["FINISHED"] * 4


def test_eight_different_runs_all_finish_while_gc_takes_all_that_it_can(project, capsys):
    # Three meet at the gate. The others need not train, which keeps this short.
    rivals = [project.fork(f"seed={seed}", "train.epochs=1") for seed in range(1, 4)]
    flows = rivals + [
        project.fork(f"seed={n}", "train.epochs=0", f"register.name=own{n}") for n in range(4, 9)
    ]
    for flow in flows:
        while flow.wait(1) is None:
            assert command(capsys, "gc", "--max-size", "0").returncode == 0
    summaries = list(map(summary_of, flows))
    assert sorted(summary["model"]["version"] for summary in summaries) == [1] * 5 + [2, 3, 4]
    assert statuses(project.mlflow) == ["FINISHED"] * 9
    assert not project.mlflow.get_registered_model("colours").tags
