"""A container's CPU quota, read from made-up cgroup files."""

import os
from contextlib import closing

import pytest

from support import write_files
from trainshed import cores
from trainshed.config.loading import load_config
from trainshed.cores import THREAD_LIMITS, count_cores
from trainshed.engines.planning import plan_devices
from trainshed.flows.trials import count_slots, open_slots
from trainshed.records import Machine
from trainshed.workers.group import Workers
from trainshed.workers.hardware import describe_processor, speed_digest

V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw"


@pytest.fixture(scope="module")
def framework():
    """None: these workers load no framework, and start as a user's do."""


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Puts this process on 16 cores, and into a cgroup with these files."""

    def enter(files, membership="0::/", kind=V2, root="/"):
        mounts = f"1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:2 {root} {tmp_path / 'fs'} rw shared:4 - {kind}\n"
        write_files(tmp_path, {"self/cgroup": f"5:cpuset:/other\n{membership}\n", "self/mountinfo": mounts})
        write_files(tmp_path / "fs", files)

    monkeypatch.setattr(cores, "PROCESS", tmp_path / "self")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    for name in THREAD_LIMITS:
        monkeypatch.delenv(name, raising=False)
    return enter


def v1(quota, folder=""):
    return {f"{folder}cpu.cfs_quota_us": f"{quota}\n", f"{folder}cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("files", "place", "cores"),
    [
        ({"cpu.max": "max 100000\n"}, (), 16),
        ({"cpu.max": "200000 100000\n"}, (), 2),
        ({"cpu.max": "125000 50000\n"}, (), 3),
        ({"cpu.max": "10000 100000\n"}, (), 1),
        ({"cpu.max": "6400000 100000\n"}, (), 16),
        ({"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "800000 100000\n"}, ("0::/a/b",), 3),
        ({"c/cpu.max": "300000 100000\n"}, ("0::/a",), 16),
        (v1(-1), ("4:cpu,cpuacct:/", V1), 16),
        (v1(400000), ("4:cpu,cpuacct:/docker/abc", V1, "/docker/abc"), 4),
        (v1(-1) | v1(500000, "job/"), ("4:cpu,cpuacct:/job", V1), 5),
    ],
)
def test_cores_are_counted_by_the_tightest_quota(files, place, cores, container):
    container(files, *place)
    assert count_cores() == cores
    assert describe_processor().startswith(f"{cores} core")


def test_a_system_with_no_cgroups_has_all_its_cores(container):
    assert count_cores() == 16


def test_a_workers_thread_pools_follow_the_quota_unless_the_user_sets_them(container, tmp_path, monkeypatch):
    container({"cpu.max": "300000 100000\n"})
    monkeypatch.setenv("TF_NUM_INTEROP_THREADS", "5")
    with closing(Workers(tmp_path / "log")) as workers:
        limits = {name: workers.any().call("os:getenv", key=name) for name in THREAD_LIMITS}
    assert list(limits.values()) == ["3", "3", "5"]
    # A host's greeting is compared with what its worker found.
    of_the_parent = speed_digest()
    for name, value in limits.items():
        monkeypatch.setenv(name, value)
    assert speed_digest() == of_the_parent


def test_a_search_shares_out_the_quota_and_pins_no_trial_to_a_core(container, tmp_path):
    container({"cpu.max": "300000 100000\n"})
    search = load_config("search/images", [f"data.source={tmp_path}"]).search
    devices = plan_devices(search.checked[0].strategy, [Machine((), "here", "")], None, "auto")
    assert count_slots(search, devices) == 3
    with open_slots(search, {}, {"keras": devices}, Workers(tmp_path / "log")) as (slots, _):
        given = [slot.workers.any().workers[0].limits for slot in slots]
    assert [(each.threads, each.cores) for each in given] == [(1, ())] * 3
