"""What a run spares itself when little has changed."""

from support import ran, write_image
from trainshed.workers.group import WorkerGroup


def artifacts(project, summary):
    return {file.path for file in project.mlflow.list_artifacts(summary["mlflow_run_id"])}


def test_an_unchanged_night_copies_no_report_unless_the_run_that_made_it_is_gone(project):
    scored = project.run()
    assert ran(scored) == ["register"]  # The copy has an MLflow store of its own.
    assert {"train", "evaluate", "history.png"} <= artifacts(project, scored)
    assert artifacts(project, project.run()) - {"warnings.txt"} == {"config.yaml"}
    project.mlflow.delete_run(project.first["mlflow_run_id"])
    assert {"train", "evaluate"} <= artifacts(project, project.run())


def test_a_worker_starts_early_only_for_a_run_that_needs_one(project, monkeypatch):
    asked, preload = [], WorkerGroup.preload
    monkeypatch.setattr(
        WorkerGroup, "preload", lambda group, *given: (asked.append(given[0]), preload(group, *given))
    )
    project.run()
    assert asked == []
    summary = project.run("train.epochs=0")
    assert "trainshed.problems.images.train" in asked[0] and "tensorflow" in asked[1]
    assert b"fit_model" in project.artifact(summary["mlflow_run_id"], "worker.log")


def test_a_model_predicts_only_the_test_examples_that_are_new_to_it(project, capsys):
    write_image(project.photos / "val/red/new.png", seed=500)
    summary = project.run()
    assert "train" not in ran(summary)
    said = capsys.readouterr().err
    assert "predicted 1 example(s), took 12 from stored features or outputs, and checked 12 of those" in said
