import errno
import os
import stat
from pathlib import Path

import pytest

from support import command, write_files
from trainshed.cache.atomic import write_json
from trainshed.cache.home import cache_folder, log_file
from trainshed.cache.home import home as find_home
from trainshed.cache.locks import lock

STATE = {"mlflow.db": "", "prefect/prefect.db": "", "cache/entry": "", "artifacts/model": ""}


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def readable_by_others(folder):
    def is_open(file):
        return all(mode(each) & 0o077 for each in (file, *file.parents) if each.is_relative_to(folder))

    return [file.name for file in folder.rglob("*") if file.is_file() and is_open(file)]


@pytest.mark.parametrize(
    "first_use",
    [lambda: log_file("any"), lambda: lock("any").acquire(), lambda: write_json(cache_folder() / "any", {})],
    ids=["log", "lock", "cache"],
)
def test_a_new_home_is_private_whatever_makes_it(tmp_path, monkeypatch, first_use):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path / "share/home"))
    first_use()
    write_json(tmp_path / "share/output.json", {})
    assert [mode(tmp_path / name) for name in ("share", "share/home", "share/output.json")] == [
        0o755,
        0o700,
        0o644,
    ]


def test_any_command_makes_an_existing_home_private(home, capsys):
    write_files(home, STATE)
    assert command(capsys, "gc", "--dry-run").returncode == 0
    assert [mode(home / name) for name in (".", "mlflow.db", "prefect/prefect.db")] == [0o700, 0o600, 0o600]


@pytest.mark.parametrize("kind", ["like /tmp", "the user's own folder"])
def test_a_folder_with_other_uses_keeps_its_mode_and_hides_our_part(home, monkeypatch, kind):
    write_files(home, STATE | {"theirs.txt": ""})
    if kind == "like /tmp":
        home.chmod(0o1777)
    else:
        monkeypatch.setenv("HOME", str(home))
    before = mode(home)
    log_file("new").touch()
    assert (mode(home), readable_by_others(home)) == (before, ["theirs.txt"])


def test_another_users_home_is_left_as_it_is(home, monkeypatch):
    write_files(home, STATE)
    monkeypatch.setattr(os, "geteuid", lambda: home.stat().st_uid + 1)
    assert (mode(find_home()), mode(home / "mlflow.db")) == (0o755, 0o644)


def test_a_home_whose_mode_cannot_be_changed_still_opens(home, monkeypatch):
    def read_only(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    write_files(home, STATE)
    monkeypatch.setattr(Path, "chmod", read_only)  # No mode stops root, who may run the tests.
    assert (mode(find_home()), mode(home / "mlflow.db")) == (0o755, 0o644)


def test_a_home_that_cannot_be_written_to_is_named(home, capsys):
    home.write_text("a file")
    done = command(capsys, "run", "train/digits")
    assert done.returncode == 2
    assert f"The home {home} is not a folder that you can write to. Set TRAINSHED_HOME" in done.stderr
    assert mode(home) == 0o644
