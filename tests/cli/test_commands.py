import contextlib
import os
import pty
import subprocess

import pytest
import yaml

from support import BIN, PROJECT_FILES, finish, start, write_files
from trainshed.cli.main import main
from trainshed.events import Progress
from trainshed.runtime import display


def test_help_imports_nothing_heavy():
    done = finish(start("--help", PYTHONPROFILEIMPORTTIME=1))
    assert all(command in done.stdout for command in ("run", "list", "config", "up", "worker"))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"prefect", "mlflow", "hydra", "pydantic", "numpy", "tensorflow"}


def test_list_shows_the_packaged_recipes_and_the_users(tmp_path, capsys):
    write_files(tmp_path, PROJECT_FILES)
    assert main(["list", "--config-dir", str(tmp_path / "conf")]) == 0
    listed = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert listed.keys() == {
        f"train/{name}"
        for name in (
            "colours",
            "digits",
            "imagenette",
            "imagenette-long",
            "imagenette-mlp",
            "images",
            "jets",
            "mnist",
            "table",
            "text",
            "unet",
        )
    } | {
        "benchmark/towers",
        "benchmark/strategies",
        "search/images",
        "search/pfn",
        "search/table",
        "search/text",
    } | {f"finetune/{name}" for name in ("qa", "squad", "squad-large")}
    assert listed["train/colours"] == "Tells red from green from blue."


def test_config_prints_every_setting_with_overrides_on_both_sides_of_a_flag(tmp_path, capsys):
    arguments = [
        "seed=3",
        "--config-dir",
        str(tmp_path),
        "data.source=https://me:secret@example.org/a.zip?key=secret",
    ]
    assert main(["config", "train/digits", *arguments]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["seed"], config["register"]["name"], config["train"]["patience"]) == (3, "digits", 5)
    assert config["data"]["source"] == "https://***@example.org/a.zip?***"


def test_bad_config_is_one_line_and_status_2_before_any_work(capsys, home):
    assert main(["run", "train/digits", "train.epoch=1", "--json"]) == 2
    assert capsys.readouterr() == ("", "error: train.epoch is not a setting. Did you mean train.epochs?\n")
    assert not home.exists()


def test_a_run_ends_with_a_table_and_the_way_to_mlflow(project, capsys, monkeypatch):
    monkeypatch.chdir(project.root)
    with project.connected():
        assert main(["run", "train/colours", "data.source=photos", "--config-dir", "conf"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert any(line.startswith("train cached") for line in lines)
    assert {
        f"test_accuracy {project.first['metrics']['test_accuracy']:.4f}",
        "baseline_accuracy 0.3333",
    } <= set(lines)
    assert (lines[-3].startswith("Model: colours version 1"), lines[-2]) == (True, "It is the champion.")
    assert lines[-1].startswith(
        "MLflow: start `trainshed up`, then open http://127.0.0.1:5000/#/experiments/1/runs/"
    )


def test_a_terminal_gets_a_progress_bar(project):
    ours, theirs = pty.openpty()
    command = [
        BIN / "trainshed",
        "run",
        "train/colours",
        "data.source=photos",
        "data.max_unreadable_share=0.1",  # Only `prepare` runs again.
        "--config-dir=conf",
    ]
    environment = os.environ | {"PREFECT_API_URL": project.prefect_url, "TERM": "xterm", "PYTHONUTF8": "1"}
    shown = b""
    with subprocess.Popen(
        command, stdout=theirs, stderr=theirs, cwd=project.root, env=environment
    ) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux's way to end a terminal's output.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert "decoding images" in shown.decode()
    assert "━━━" in shown.decode()


def test_elsewhere_progress_is_a_plain_line_now_and_then(monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    screen = display.Display()
    assert screen.progress(Progress("training", 1, 200)) is None
    monkeypatch.setattr(display, "SECONDS_BETWEEN_LINES", 0)
    assert screen.progress(Progress("training", 50, 200)).startswith("training: 25%, about ")


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "train/digits", "--jsno"],
        ["list", "x=1"],
        ["up", "--mlflow-port", "0"],
        ["worker", "http://host"],
    ],
)
def test_a_wrong_argument_is_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)


def test_only_a_closed_standard_output_is_passed_over_in_silence(capsys, monkeypatch):
    closed, output = os.pipe()
    os.close(closed)
    with os.fdopen(output, "w") as stream, contextlib.redirect_stdout(stream):
        assert main(["list"]) == 1
    assert capsys.readouterr().err == ""

    def write_to_a_dead_child(options):
        closed, pipe = os.pipe()
        os.close(closed)
        with os.fdopen(pipe, "wb", buffering=0) as child:
            child.write(b"job")

    monkeypatch.setattr("trainshed.cli.run.list_command", write_to_a_dead_child)
    assert main(["list"]) == 1
    assert "Broken pipe" in capsys.readouterr().err
