"""What is particular to QA in the finetune flow. ../test_contract.py has what every problem promises."""

import json
import shutil
import sqlite3
import traceback
from contextlib import closing

import pytest
import requests
import yaml

import trainshed
from hub import stand_in_hub
from made_questions import made_questions, write_lines, write_table
from projects import LONG_PASSAGE, QaProject
from steering import steps_of
from support import (
    command,
    finish,
    free_port,
    ran,
    start,
    summary_of,
    task,
    write_files,
)
from trainshed.errors import InputError, RunError
from trainshed.problems.qa.metrics import score_answers
from trainshed.tracking.registry import find_registered


@pytest.fixture(scope="module")
def project_class():
    return QaProject


def test_a_search_ranks_fine_tunings_on_validation_data_and_reuses_one_that_exists(project):
    axes = project.overrides(
        "search.recipe=finetune/qa", "search.space=null", "search.metric=val_f1", "train.epochs=0,3"
    )
    with project.connected():
        summary = trainshed.run("search/pfn", [*axes, "search.parallel=1"])
    assert [trial["rank"] for trial in summary["trials"]] == [2, 1]
    assert (ran(summary).count("train"), summary["metrics"]) == (1, project.first["metrics"])
    assert summary["best"]["command"].startswith("trainshed run finetune/qa ")
    assert project.versions() == [1]


def test_a_run_learns_and_logs_its_predictions(project):
    metrics, run = project.first["metrics"], project.first["mlflow_run_id"]
    assert metrics["test_f1"] > 90 > 20 > metrics["baseline_f1"] > 0
    logged = project.mlflow.get_run(run).data
    assert logged.metrics.keys() >= {
        "test_loss",
        "val_loss",
        "step_loss",
        "kept_val_f1",
        "windows_per_second",
    }
    assert "no_answer_threshold" not in logged.metrics
    assert logged.params["parallel.replicas"] == "1"
    predictions = json.loads(project.artifact(run, "evaluate/predictions.json"))
    scores = score_answers(
        [predictions.pop(row["id"]) for row in project.test_rows],
        [row["answers"]["text"] for row in project.test_rows],
    )
    assert (scores.mean(axis=0).tolist(), predictions) == (
        [metrics["test_exact_match"], metrics["test_f1"]],
        {},
    )


def test_a_killed_worker_is_retried_and_ends_with_the_unbroken_runs_weights(project):
    summary = project.run("model._target_=on_torch.mortal", "train.checkpoint_seconds=0")
    assert task(summary, "train")["resumed_from_step"] == 4
    assert (summary["model"]["version"], summary["metrics"]) == (1, project.first["metrics"])
    assert steps_of(project.mlflow, summary["mlflow_run_id"]) == [1, 2, 3]


def test_only_what_changed_runs_again(project):
    # All has been moved, and with it the MLflow store that `register` asks.
    assert ran(project.run("train.recompute=true", "train.checkpoint_seconds=5")) == ["register"]
    shorter = project.run("evaluate.max_answer_tokens=1")
    assert (ran(shorter), shorter["model"]["version"]) == (["evaluate", "register"], 2)
    assert "longer than evaluate.max_answer_tokens=1" in " ".join(shorter["warnings"])
    mistakes = json.loads(project.artifact(shorter["mlflow_run_id"], "evaluate/mistakes.table.json"))
    worst = [dict(zip(mistakes["columns"], row, strict=True)) for row in mistakes["data"]]
    assert "pale yellow" in {row["right"] for row in worst}
    assert [row["f1"] for row in worst] == sorted(row["f1"] for row in worst)
    (project.root / "bert" / "model.safetensors").write_text("other weights")
    reasons = {task["name"]: task["reason"] for task in project.run(dry_run=True)["tasks"]}
    assert (reasons["download"], reasons["prepare"]) == ("", "model.pretrained changed")
    with pytest.raises(InputError, match="its weights cannot be loaded"):
        project.run()


def test_no_epochs_score_a_checkpoint_as_it_is(project, home):
    [saved] = home.glob("cache/train/*/served/checkpoint")
    tuned = shutil.copytree(saved, project.root / "tuned")
    scored = project.run(
        f"model.pretrained={tuned}",
        "train.epochs=0",
        f"data.source={project.root}/test.jsonl",
        "data.test_source=null",
        "data.test_share=1",
    )
    assert scored["metrics"] == project.first["metrics"]
    assert scored["warnings"] == [
        "Against the data of version 1, the data had 300 training examples, and has none."
    ]
    assert project.versions("qa") == [1]


def test_the_threshold_comes_from_validation_data_and_is_in_the_model(project, fork_environment):
    write_lines(project.root / "train.jsonl", made_questions(400, unanswerable=0.4))
    thresholds = []
    for seed in (1, 2):
        write_lines(project.root / "test.jsonl", made_questions(40, seed, unanswerable=0.4))
        summary = project.run("data.val_share=0.2")
        thresholds.append(
            project.mlflow.get_run(summary["mlflow_run_id"]).data.metrics["no_answer_threshold"]
        )
        assert min(summary["metrics"][f"test_{kind}answerable_exact_match"] for kind in ("", "un")) > 70
    assert thresholds[0] == thresholds[1] != 0
    assert "train" not in ran(summary)
    assert project.aliases("qa") == {"champion": 2}  # The first never declines.
    assert len(json.loads(project.artifact(summary["mlflow_run_id"], "evaluate/null_odds.json"))) == 40

    done = finish(
        start("predict", "qa/2", "--output", "out.jsonl", "test.jsonl", cwd=project.root, **fork_environment)
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    answers = [json.loads(line) for line in (project.root / "out.jsonl").read_text().splitlines()]
    evaluated = json.loads(project.artifact(summary["mlflow_run_id"], "evaluate/predictions.json"))
    assert {row["id"]: row["answer"] for row in answers} == evaluated
    assert "" in evaluated.values()


def test_one_blank_answer_does_not_make_the_model_decline(project):
    rows = made_questions(300)
    rows[7]["answers"] = {"text": [], "answer_start": []}
    write_lines(project.root / "train.jsonl", rows)
    summaries = [
        project.run("train.epochs=0", f"evaluate.no_answer_threshold={at}") for at in ("null", -1000)
    ]
    by_default, told_to = (
        json.loads(project.artifact(summary["mlflow_run_id"], "evaluate/predictions.json"))
        for summary in summaries
    )
    assert all(by_default.values()) and not any(told_to.values())
    assert "no_answer_threshold" not in project.mlflow.get_run(summaries[0]["mlflow_run_id"]).data.metrics
    assert "will never decline" in " ".join(summaries[0]["warnings"])


def test_predict_answers_a_question_about_a_passage_of_any_length(project, capsys):
    done = command(
        capsys, "predict", "qa", "--question", "What colour is the kite?", "--context", LONG_PASSAGE
    )
    answer = json.loads(done.stdout)
    assert list(answer) == ["id", "answer", "score", "start", "end"]
    assert answer["answer"] == LONG_PASSAGE[answer["start"] : answer["end"]] == "PALE  yellow"
    assert 0 < answer["score"] <= 1


def test_predict_answers_around_a_faulty_row_and_refuses_what_it_cannot_answer(project, capsys):
    rows = [["question", "context"], ["Why?", ""], ["What colour is the kite?", "The kite is red."]]
    table = write_table(project.root / "q.csv", rows)
    header, faulty, answered = command(capsys, "predict", "qa", table, "--format", "csv").stdout.splitlines()
    assert (header, faulty) == ("id,answer,score,start,end,error", '1,,,,,"q.csv, line 2 has no context."')
    assert answered.startswith("2,red,")
    for arguments, message in [
        ([], "Give either a file"),
        ([table, "--output", "answers.xlsx"], "Use --output answers.csv"),
        ([table, "--probabilities"], "has no classes"),
    ]:
        done = command(capsys, "predict", "qa", *arguments)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    for name, message in {
        "qaa": "Did you mean qa",
        "qa/7": "no version 7. There is: qa@champion, qa/1",
        "qa@best": "no best",
    }.items():
        with pytest.raises(InputError, match=message):
            find_registered(name)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with stand_in_hub(token="hf_aSecretForTheTests") as hub:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.url)
        monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "no-login"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_TOKEN", hub.token)
        yield hub


def test_the_hub_gets_the_champion_with_its_card_once(project, hub, worker, tmp_path, shared_folder):
    summary = project.run("hub.repo=some/model")
    assert (ran(summary)[-1], summary["hub_url"]) == ("publish", f"{hub.url}/some/model/tree/main")
    assert hub.created.get("private") or hub.created.get("visibility") == "private"
    write_files(tmp_path / "pushed", hub.branches["main"])
    assert worker.call("on_torch:load_as_anyone_would", folder=tmp_path / "pushed") == {
        "faults": [],
        "start": 8,
    }
    card = hub.branches["main"]["README.md"].decode()
    [result] = yaml.safe_load(card.split("---\n")[1])["model-index"][0]["results"]
    assert result["metrics"][1] == {"type": "f1", "value": round(project.first["metrics"]["test_f1"], 2)}
    assert not any(str(shared_folder).encode() in content for content in hub.branches["main"].values())

    assert (ran(project.run("hub.repo=some/model")), len(hub.commits)) == ([], 1)
    project.run("hub.repo=some/model", "evaluate.max_answer_tokens=1")
    assert (list(hub.branches), hub.branches["main"]["README.md"].decode()) == (["main", "version-2"], card)
    hub.commits.clear()
    assert ran(project.run("hub.repo=some/model")) == ["publish"]


def test_the_token_is_needed_first_and_is_never_logged(project, hub, home, monkeypatch, capfd, caplog):
    secret, hub.token = hub.token, "another"  # The stand-in's refusal quotes what it was sent.
    with pytest.raises(RunError, match=r"Set HF_TOKEN.*\n.*Invalid credentials: Bearer \*\*\*") as failure:
        project.run("hub.repo=some/model")
    hub.token = secret
    project.run("hub.repo=some/model")
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        tracked = "".join(database.iterdump())
    prefects = [
        requests.post(f"{project.prefect_url}/{kind}/filter").text
        for kind in ("logs", "flow_runs", "task_runs")
    ]
    assert "did not take it" in tracked
    assert secret not in "".join(
        [tracked, *prefects, *capfd.readouterr(), caplog.text, *traceback.format_exception(failure.value)]
    )
    assert not any(secret.encode() in file.read_bytes() for file in home.rglob("*") if file.is_file())

    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(InputError, match="Set HF_TOKEN"):
        project.run("hub.repo=some/model")


def test_torchrun_spans_two_hosts_of_which_one_has_no_files(project, tmp_path_factory, fork_environment):
    far, port = tmp_path_factory.mktemp("far"), free_port()
    launch = ["--nnodes", 2, "--nproc-per-node", 1, "--master-addr", "127.0.0.1", "--master-port", port]
    command = ["-m", "trainshed", "run", "finetune/qa", "--json", "parallel.layers_per_stage=[1,2]"]
    shared = {"program": "torchrun", "TRAINSHED_CLUSTER_KEY": "a secret for the tests"}
    near = project.overrides("train.micro_batch_size=6")
    here = {
        "PREFECT_API_URL": project.prefect_url,
        **fork_environment,
    }  # The far worker starts as a user's does.
    with start(*launch, "--node-rank", 1, *command, cwd=far, TRAINSHED_HOME=far, **shared) as follower:
        try:
            summary = summary_of(start(*launch, "--node-rank", 0, *command, *near, **here, **shared))
            assert (follower.wait(60), follower.stdout.read()) == (0, "")
        finally:
            follower.terminate()
    assert summary["devices"] == "1 replica of 2 stages on 2 simulated CPUs, float32"
    assert summary["metrics"] == pytest.approx(project.first["metrics"], abs=0.02)
    assert list(far.glob("cache/received/*/model.safetensors"))
