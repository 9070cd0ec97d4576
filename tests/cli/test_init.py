import pytest

from support import REPOSITORY, TASKS, command


def test_it_writes_the_churn_example_and_prints_a_command_that_plans_a_run(tmp_path, capsys, monkeypatch):
    done = command(capsys, "init", folder := tmp_path / "my project")
    assert done.stdout.endswith(f"cd '{folder}' && trainshed run train/churn --config-dir conf\n")
    written, example = (
        {file.relative_to(root): file.read_bytes() for file in root.rglob("*.*") if file.suffix != ".pyc"}
        for root in (folder, REPOSITORY / "examples/churn")
    )
    assert written == example
    monkeypatch.chdir(folder)
    planned = command(capsys, "run", "train/churn", "--config-dir", "conf", "--dry-run").stdout
    assert [line.split()[0] for line in planned.splitlines()] == TASKS


@pytest.mark.parametrize("taken", ["churn.py", "customers.csv"])
def test_it_replaces_no_file(tmp_path, capsys, taken):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / taken).write_text("mine")
    done = command(capsys, "init", tmp_path / "own")
    assert (done.returncode, f"already has {taken}" in done.stderr) == (2, True)
    assert [file.read_text() for file in (tmp_path / "own").iterdir()] == ["mine"]
