import json
import os
import time

import pytest

from support import TASKS, command, ran, start, write_files
from trainshed.cache.locks import leasing
from trainshed.runtime import session

LEASE_HOLDER = """
from trainshed.cache.locks import leasing
with leasing() as lease:
    lease("train/" + 32 * "a")
    print("leased", flush=True)
    __import__("time").sleep(100)
"""


def entry(home, letter, days=0, size=1000, suffix=""):
    folder = home / "cache" / "train" / f"{32 * letter}{suffix}"
    write_files(folder, {"weights": bytes(size)})
    os.utime(folder, (time.time() - days * 86400,) * 2)
    return folder


def left(home):
    return "".join(sorted(folder.name[0] for folder in (home / "cache" / "train").iterdir()))


def test_the_old_goes_first_and_a_dry_run_only_shows_it(home, capsys):
    for letter, days in zip("abcde", (40, 20, 10, 5, 0), strict=True):
        entry(home, letter, days)
    shown = json.loads(command(capsys, "gc", "--dry-run", "--json").stdout)
    assert [each["name"] for each in shown["removed"]] == [f"train/{32 * 'a'}"]
    assert (shown["freed_bytes"], shown["kept_bytes"], left(home)) == (1000, 4000, "abcde")
    for arguments, kept in [
        ([], "bcde"),
        (["--older-than", "2 weeks"], "cde"),
        (["--max-size", "2.5kB"], "de"),
    ]:
        assert "Freed 1.0 kB" in command(capsys, "gc", *arguments).stdout
        assert left(home) == kept
    assert sum(file.stat().st_size for file in home.rglob("weights")) == 2000


def test_age_counts_from_the_last_use(home, capsys):
    entry(home, "a", days=40)
    with leasing() as claim:
        claim(f"train/{32 * 'a'}")
    command(capsys, "gc")
    assert left(home) == "a"


def test_a_lease_holds_until_its_process_is_killed(home, capsys):
    folders = [entry(home, "a", suffix=suffix) for suffix in ("", ".checkpoints", ".partial")]
    with start("-c", LEASE_HOLDER, program="python") as process:
        try:
            assert process.stdout.readline() == "leased\n"
            assert "Live runs are using 3.0 kB" in command(capsys, "gc", "--max-size", 0).stdout
        finally:
            process.kill()
    command(capsys, "gc")
    assert [folder.exists() for folder in folders] == [True, True, False]
    command(capsys, "gc", "--older-than", 0)
    assert left(home) == ""


def test_what_is_not_ours_is_left(home, tmp_path, capsys):
    write_files(tmp_path, {"photos/a.png": "-", "home/cache/train/notes/a.txt": "-"})
    (entry(home, "a") / "link").symlink_to(tmp_path / "photos")
    (home / "cache/train" / (32 * "b")).symlink_to(tmp_path / "photos")
    command(capsys, "gc", "--max-size", 0)
    assert (left(home), (tmp_path / "photos/a.png").exists()) == ("bn", True)


@pytest.mark.parametrize(
    "arguments",
    [("--max-size", "20"), ("--max-size", "1,5GB"), ("--older-than", "30"), ("--older-than", "6m")],
)
def test_an_amount_that_could_mean_two_things_removes_nothing(home, capsys, arguments):
    entry(home, "a", days=100)
    done = command(capsys, "gc", *arguments)
    assert (done.returncode, "should be a number and" in done.stderr, left(home)) == (2, True, "a")


def test_beside_a_run_it_takes_all_but_what_the_run_uses(project, home, capsys, monkeypatch):
    call = session.run_in_prefect

    def between_collections(*arguments):
        assert command(capsys, "gc", "--max-size", 0).returncode == 0
        return call(*arguments)

    monkeypatch.setattr(session, "run_in_prefect", between_collections)
    summary = project.run("seed=1")
    assert ran(summary) == TASKS[1:]
    assert summary["model"]["gate"]["champion_score"] == project.first["metrics"]["test_accuracy"]
    assert sorted(file.parts[-3] for file in home.glob("cache/*/*/entry.json")) == sorted(TASKS)


def test_old_logs_and_the_locks_of_unleased_entries_go(home, capsys):
    logs = ["logs/worker-old.log", "logs/worker-new.log", "logs/prefect.log"]
    locks = [
        f"locks/train/{32 * 'a'}.lock",
        f"locks/train/{32 * 'b'}.lock",
        f"locks/register/{64 * 'c'}.lock",
    ]
    write_files(home, dict.fromkeys([*logs, *locks], "-"))
    for name in logs[::2]:
        os.utime(home / name, (time.time() - 2 * 86400,) * 2)
    command(capsys, "gc", "--older-than", 0, "--dry-run")
    assert all((home / name).exists() for name in [*logs, *locks])
    with leasing() as lease:
        lease(f"train/{32 * 'b'}")
        command(capsys, "gc", "--older-than", 0)
    assert [name for name in [*logs, *locks] if not (home / name).exists()] == [logs[0], locks[0]]


def test_old_challengers_go_on_request_but_no_past_champion_and_not_the_newest(project, capsys):
    def deleted(*arguments):
        return json.loads(command(capsys, "gc", "--json", *arguments).stdout)["deleted_versions"]

    for seed in (1, 2, 3):
        project.run(f"seed={seed}", "train.epochs=0")
    command(capsys, "promote", "colours", 3)
    folders = [project.model_folder(version=number) for number in project.versions()]
    assert deleted("--challengers") == deleted("--older-than", 0) == []
    assert deleted("--challengers", "--older-than", 0, "--dry-run") == ["colours/2"]
    assert project.versions() == [1, 2, 3, 4]
    assert deleted("--challengers", "--older-than", 0) == ["colours/2"]
    assert project.versions() == [1, 3, 4]
    assert [(folder / "MLmodel").exists() for folder in folders] == [True, False, True, True]
    assert command(capsys, "status", "colours").returncode == 0
