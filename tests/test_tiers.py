"""helpers/tiers.py, on a small suite of its own."""

import os
import re

import pytest

from support import REPOSITORY, STARTUP, finish, start, write_files

SUITE = {
    "pytest.ini": "[pytest]\nmarkers = slow\n",
    "jax.py": "",  # A stand-in, which is quick to import.
    "test_at_the_top.py": "import keras",
    "keras.py": "",
    "test_some.py": """\
import socket, subprocess, sys
from contextlib import suppress

import pytest

import forking

@pytest.fixture(scope="module")
def server(slow_setup): ...

@pytest.fixture(scope="module")
def undeclared():
    with suppress(RuntimeError):
        forking.address_of("keras")

def test_quick(): ...
def test_marked_by_its_fixture(server): ...
def test_fork(undeclared): ...
def test_import(): import jax
def test_child(): subprocess.run([sys.executable, "-c", "import jax"])
def test_prefect(): subprocess.run([sys.executable, "-c", "", "trainshed.deployments.prefect_server"])
def test_network(): socket.getaddrinfo("host.invalid", 80)
""",
}


@pytest.mark.slow
def test_an_unmarked_test_that_does_something_slow_fails_and_is_told_to_take_the_mark(tmp_path):
    write_files(tmp_path, SUITE)
    path = os.pathsep.join(map(str, [tmp_path, STARTUP, STARTUP.parent, REPOSITORY / "src"]))
    options = ["-p", "tiers", "-m", "not slow", "--continue-on-collection-errors"]
    place = {"cwd": tmp_path, "PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    report = finish(start(*options, program="pytest", **place)).stdout
    assert dict(re.findall(r"test_(\w+) _+\nThis test (.*)\. Mark it with @pytest.mark.slow", report)) == {
        "fork": "uses the keras fork server",
        "import": "loads jax",
        "child": "loads jax",
        "prefect": "starts Prefect",
        "network": "looks up host.invalid",
    }
    assert "Importing test_at_the_top.py loads keras." in report
    assert "1 passed, 1 deselected" in report
