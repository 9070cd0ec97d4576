import os
import signal
import sys
from types import SimpleNamespace

import pytest

from support import eventually
from trainshed.errors import RunError
from trainshed.workers.group import Workers
from trainshed.workers.process import Child


@pytest.fixture(scope="module")
def framework():
    """None: these workers load no framework, and start as a user's do."""


@pytest.fixture
def worker(tmp_path):
    """Reached through the run's pool, as each task reaches it."""
    workers = Workers(tmp_path / "worker.log")
    yield SimpleNamespace(log=workers.log, call=lambda *name, **given: workers.any().call(*name, **given))
    workers.close()


def test_one_other_process_serves_every_call(worker):
    assert worker.call("os:getpid") == worker.call("os:getpid") != os.getpid()


def test_an_exception_is_one_message_and_its_traceback_is_in_the_log(worker):
    with pytest.raises(RunError, match=r"JSONDecodeError: Expecting value.*\n.*worker\.log"):
        worker.call("json:loads", s="nonsense")
    assert "Traceback" in worker.log.read_text()
    assert worker.call("json:loads", s="[1]") == [1]


def test_a_crash_fails_one_call_and_the_next_gets_a_new_worker(worker):
    before = worker.call("os:getpid")
    with pytest.raises(RunError, match="died with exit status 3"):
        worker.call("os:_exit", status=3)
    assert worker.call("os:getpid") != before


def test_a_file_in_the_current_folder_does_not_shadow_a_library(worker, tmp_path, monkeypatch):
    (tmp_path / "json.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    assert worker.call("json:loads", s="2") == 2


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a thread of the worker watches its parent")
def test_a_worker_that_holds_the_interpreter_still_dies_with_its_parent(tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import re, time\ntime.sleep(0.2)\nprint(1)\nre.match('(a+)+b', 'a' * 99)"
    )
    child = Child("stuck", log=tmp_path / "log", environment={"PYTHONPATH": str(tmp_path)})
    try:
        eventually(child.log.read_text)
        child.process.stdin.close()  # As the system does when the parent dies.
        assert child.process.wait(20) == -signal.SIGKILL
    finally:
        child.process.kill()
