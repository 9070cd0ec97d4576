"""Real processes and sockets on loopback, with no framework."""

import os
import re
import signal
import socket
import sys
import threading
from contextlib import closing

import psutil
import pytest

from support import are_gone, eventually, finish, free_port, start, write_files
from trainshed import InputError, RunError
from trainshed.cache.entries import Entry
from trainshed.events import Note, Progress, listening
from trainshed.records import Dataset
from trainshed.workers import shipping
from trainshed.workers.calls import LostWorker
from trainshed.workers.group import WorkerGroup, Workers
from trainshed.workers.hardware import speed_digest
from trainshed.workers.network import split_address
from trainshed.workers.remote import KEY_VARIABLE, remote_speed_digest


@pytest.fixture(scope="module")
def framework():
    """None: these workers load no framework, and start as a user's do."""


@pytest.fixture
def group(tmp_path):
    """Makes groups of a size, or of this machine and the given hosts."""
    made = []

    def make(*others, size=None, timeout=60):
        hosts = [f"127.0.0.1:{free_port()}", *others] if others else []
        made.append(WorkerGroup(tmp_path / "worker.log", size or len(hosts), hosts, timeout, rendezvous=True))
        return made[-1]

    yield make
    for each in made:
        each.close()


def test_local_workers_know_their_ranks_and_only_the_chief_reports(group, heard):
    places = group(size=3).call_each("on_group:introduce")
    addresses = places[0][1]
    assert places == [(rank, addresses) for rank in range(3)]
    assert len(set(addresses)) == 3
    assert heard == [Note("worker 0")]


def test_the_worker_that_died_is_named_and_not_those_that_missed_it(group):
    workers = group(size=3)
    processes = [psutil.Process(pid) for pid in workers.call_each("os:getpid")]
    with pytest.raises(RunError, match=r"^Worker 2 was killed.*worker-2\.log$"):
        workers.call("on_group:suffer", rank=2, signal=signal.SIGKILL)
    assert are_gone(processes)


@pytest.mark.slow
def test_one_workers_error_ends_the_others_wait(group):
    with pytest.raises(RunError, match=r"^Worker 1: ValueError: out of luck"):
        group(size=2).call("on_group:wait_for_ever", rank=1)


@pytest.mark.slow
def test_a_frozen_worker_is_named_and_a_slow_one_is_waited_for(group):
    workers = group(size=2)
    workers.timeout = 2
    assert workers.call_each("on_group:sleep", seconds=2.5) == [0, 1]
    silent = r"^Worker 1 has been silent for 2 s \(timeout_seconds of strategy or parallel\)"
    with pytest.raises(RunError, match=silent):
        workers.call("on_group:wait_for_ever", rank=1, signal=signal.SIGSTOP)


@pytest.mark.slow
def test_a_lone_worker_that_freezes_is_given_up_too(tmp_path):
    with closing(WorkerGroup(tmp_path / "worker.log", 1, (), timeout=0.3, rendezvous=False)) as lone:
        os.kill(lone.call("os:getpid"), signal.SIGSTOP)
        with pytest.raises(LostWorker, match="silent for 3 s"):
            lone.call("os:getpid")


@pytest.mark.slow
def test_a_cut_between_two_workers_that_the_run_still_hears_is_named(group):
    with pytest.raises(
        RunError, match=r"^Worker 2: worker 1 at 127.0.0.1:\d+ has been out of its reach for 1 s"
    ):
        group(size=3).call("on_group:lose_touch", rank=1)


def test_every_host_that_never_arrives_is_named(group, host):
    absent = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    with pytest.raises(RunError) as raised:
        group(absent[0], host.address, absent[1], timeout=3)
    assert re.findall(r"Worker \d \((.*?)\) did not arrive within 3 s", str(raised.value)) == absent
    assert f"trainshed worker {absent[0]}" in str(raised.value)
    assert group(host.address).call_each("on_group:sleep", seconds=0) == [0, 1]


def test_a_host_names_its_workers_death_and_then_serves_the_next_run(group, host):
    with pytest.raises(RunError, match=rf"^Worker 1 \({host.address}\) died with SIGSEGV"):
        group(host.address).call("on_group:suffer", rank=1, signal=signal.SIGSEGV)
    workers = group(host.address)
    far = psutil.Process(workers.call_each("os:getpid")[1])
    assert far.ppid() == host.pid

    host.kill()
    eventually(lambda: are_gone([far]), seconds=20)
    with pytest.raises(RunError, match=rf"^Worker 1 \({host.address}\) was lost"):
        workers.call("os:getpid")


def test_a_run_that_stops_frees_its_host_and_another_waits_for_that(group, host):
    first, second = group(host.address), []
    waiting = threading.Thread(target=lambda: second.append(group(host.address)))
    waiting.start()

    def interrupt(event):
        if event == Note("waiting"):
            raise KeyboardInterrupt

    with listening(interrupt), pytest.raises(KeyboardInterrupt):
        first.call("on_group:wait_for_ever")
    waiting.join()
    assert second[0].call_each("on_group:sleep", seconds=0) == [0, 1]


def test_a_host_outlives_strangers_and_a_wrong_key(group, host, monkeypatch):
    for junk in (b"", b"GET / HTTP/1.1\r\n\r\n"):
        with socket.create_connection(split_address(host.address)) as stranger:
            stranger.sendall(junk)
    with monkeypatch.context() as patch:
        patch.setenv(KEY_VARIABLE, "another secret, as long")
        with pytest.raises(InputError, match=f"{host.address} has another {KEY_VARIABLE}"):
            group(host.address)
    assert remote_speed_digest(host.address) == speed_digest()
    host.terminate()
    done = finish(host)
    assert (done.returncode, done.stderr) == (0, "Stopped.\n")
    assert "Refused 127.0.0.1" in done.stdout
    assert "Working for" not in done.stdout


def test_a_host_with_other_libraries_is_named(group, host, tmp_path, monkeypatch):
    write_files(tmp_path, {"numpy-99.0.dist-info/METADATA": "Name: numpy\nVersion: 99.0\n"})
    write_files(tmp_path, {"counting.py": "import numpy\ndef count(): return 1\n"})
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(
        InputError, match=r"Worker 1 .* would run other code: numpy [\d.]+ there and 99.0 here"
    ):
        group(host.address).call("counting:count")


def test_data_travels_once_and_folders_each_time(group, host, tmp_path, heard, monkeypatch):
    monkeypatch.setattr(shipping, "CHUNK_BYTES", 4)
    entry = Entry("prepare", {})
    with entry.staging() as out:
        write_files(out, {"train.pixels": b"0123456789"})
        entry.commit(out, {})
    dataset = Dataset.model_construct(entry=entry.name, problem="trainshed.images")
    files = {"empty": b"", "deep/er": b"12345678"}
    write_files(tmp_path / "folder", files)

    def look():
        heard.clear()
        with closing(group(host.address)) as workers:
            here, there = workers.call_each("on_group:look", dataset=dataset, folder=tmp_path / "folder")
        assert here[1:] == there[1:] == (b"0123456789", files)
        assert there[0].startswith(str(host.home))
        return {event.label.split()[1] for event in heard if isinstance(event, Progress)} - {"code", "files"}

    assert look() == {"data", "folder"}
    assert look() == {"folder"}
    next(host.home.glob("cache/received/*/train.pixels")).write_bytes(b"damaged")
    assert look() == {"data", "folder"}


def test_a_worker_needs_a_key_and_a_free_address_of_its_own(host):
    for key, message in (({KEY_VARIABLE: "short"}, f"Set {KEY_VARIABLE}"), ({}, "is in use")):
        done = finish(start("worker", host.address, **key))
        assert (done.returncode, message in done.stderr) == (2, True)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a fork is not safe")
@pytest.mark.slow
def test_the_smoke_tests_worker_is_an_untouched_fork_while_the_first_one_lives(tmp_path):
    workers = Workers(tmp_path / "worker.log")
    try:
        workers.start_early(["colorsys"])
        first = workers.any().call("os:getpid")
        workers.any().call("os:chdir", path=tmp_path)
        fork = workers.for_smoke_test.any()
        assert (fork.call("os:getppid"), fork.call("os:getcwd")) == (first, os.getcwd())  # noqa: PTH109
        forked = psutil.Process(fork.call("os:getpid"))
        workers.close()
        eventually(lambda: not forked.is_running() or forked.status() == psutil.STATUS_ZOMBIE)
        assert fork.call("os:getpid") != forked.pid
    finally:
        workers.close_all()
