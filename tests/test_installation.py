import contextlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import tomllib
import zipfile

import pytest
from packaging.specifiers import SpecifierSet

from nvidia import stand_in_driver
from support import REPOSITORY, STARTUP, TASKS, finish, ran, start
from wheels import OFFLINE, copy_checkout, pip


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path)


@pytest.mark.slow
def test_the_wheel_trains_digits_from_an_empty_folder_with_no_server(installed, tmp_path, home, monkeypatch):
    wheel, site = installed
    top_level = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in top_level if not name.endswith(".dist-info")} == {"trainshed"}
    empty = tmp_path / "empty"
    empty.mkdir()
    monkeypatch.delenv("PREFECT_HOME")
    place = {"cwd": empty, "PYTHONPATH": f"{site}{os.pathsep}{STARTUP}", "HOME": empty}

    imported = finish(start("-c", "import trainshed; print(trainshed.__file__)", program="python", **place))
    assert imported.stdout.startswith(str(site))
    done = finish(start("run", "train/digits", "--json", program=site / "bin" / "trainshed", **place))
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert ran(summary) == TASKS
    assert summary["metrics"]["test_accuracy"] >= 0.95
    assert summary["model"].items() >= {"name": "digits", "version": 1, "promoted": True}.items()
    assert {line.partition(":")[0] for line in done.stderr.splitlines()} == set(TASKS)
    assert list(empty.iterdir()) == []
    with contextlib.closing(sqlite3.connect(home / "prefect" / "prefect.db")) as database:
        assert database.execute("select state_name from task_run").fetchall() == [("Completed",)] * 7


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_an_install_from_git_has_the_recipes_and_the_flow(checkout, tmp_path):
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "test"]):
        subprocess.run([*git, *command], check=True)
    site = tmp_path / "site-packages"
    pip("install", *OFFLINE, "--target", site, f"git+{checkout.as_uri()}")
    assert (site / "trainshed/conf/recipe/train/digits.yaml").is_file()
    done = finish(
        start("run", "train/digits", "--dry-run", program=site / "bin" / "trainshed", PYTHONPATH=site)
    )
    assert [line.split()[0] for line in done.stdout.splitlines()] == TASKS


def make(*arguments, cwd):
    # Not the flags of the make that runs these tests.
    environment = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "CUDA")}
    return subprocess.run(["make", *arguments], cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    ("target", "failure", "extras", "cuda"),
    [
        ("run", None, False, True),
        ("run", "no driver", False, False),
        ("install", None, True, True),
        ("test", None, True, False),
        ("lint", None, True, False),
    ],
)
def test_make_installs_what_its_target_needs(target, failure, extras, cuda, tmp_path, monkeypatch):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(REPOSITORY / name, tmp_path)
    stand_in_driver(tmp_path, monkeypatch, failure=failure)
    commands = make("--dry-run", target, cwd=tmp_path).stdout
    [install] = [line for line in commands.splitlines() if "pip install" in line]
    assert ("dev" in install, "trainshed install-cuda" in commands) == (extras, cuda)


def test_every_file_names_the_same_versions_of_python():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    minors = [minor for minor in range(30) if f"3.{minor}" in SpecifierSet(project["requires-python"])]
    assert (
        f"(3, {minors[0]}) <= sys.version_info < (3, {minors[-1] + 1})"
        in (REPOSITORY / "Makefile").read_text()
    )
    for name in ("README.md", "CONTRIBUTING.md", "Makefile"):
        said = re.search(r"Python (3\.\d+(, | or )?)+", (REPOSITORY / name).read_text())[0]
        assert list(map(int, re.findall(r"3\.(\d+)", said))) == minors, name
