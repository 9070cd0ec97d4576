"""A pytest plugin that splits the suite into a fast tier and the tests marked `slow`.

A test that uses the fixture `slow_setup`, directly or through other fixtures, gets the mark by itself.
One without the mark fails if it uses a fork server, starts Prefect, loads a framework or leaves loopback.
"""

import socket
import sys
import tempfile
from pathlib import Path

import fast_guard
import pytest

LOOPBACK = {None, "", "localhost", "127.0.0.1", "::1"}
LOG = pytest.StashKey[Path]()
ADVICE = "Mark it with @pytest.mark.slow, or have the fixture that does so request `slow_setup`."


@pytest.fixture(scope="session")
def slow_setup():
    """Request it from a fixture that needs a server, a framework, the network or several seconds."""


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if "slow_setup" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Both tiers collect every file, so none may import a framework at its top."""
    before = loaded_frameworks()
    report = yield
    if loaded := ", ".join(sorted(loaded_frameworks() - before)):
        report.outcome = "failed"
        report.longrepr = f"Importing {collector.nodeid} loads {loaded}. Move that import into a slow test."
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Guard a fast test and its fixtures, whatever their scope."""
    if item.get_closest_marker("slow"):
        return (yield)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        item.stash[LOG] = Path(folder) / "fast.log"
        patch.setenv(fast_guard.LOG, str(item.stash[LOG]))
        patch.setattr(socket, "getaddrinfo", only_loopback(socket.getaddrinfo))
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    before = loaded_frameworks()
    try:
        return (yield)
    finally:
        for name in loaded_frameworks() - before:
            fast_guard.record(f"loads {name}")


pytest_runtest_setup = pytest_runtest_call


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Fail by the log, since the code under test may swallow an exception."""
    report = yield
    if (log := item.stash.get(LOG, None)) and log.exists():
        actions = " and ".join(sorted(set(log.read_text().splitlines())))
        log.unlink()
        report.outcome, report.longrepr = "failed", f"This test {actions}. {ADVICE}"
    return report


def loaded_frameworks():
    return {name for name in fast_guard.FRAMEWORKS if sys.modules.get(name)}


def only_loopback(getaddrinfo):
    def guarded(host, *arguments, **options):
        if host not in LOOPBACK and fast_guard.record(f"looks up {host}"):
            raise socket.gaierror(socket.EAI_NONAME, "The fast tier has no network")
        return getaddrinfo(host, *arguments, **options)

    return guarded
