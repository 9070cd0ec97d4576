"""Which devices a job gets. The machines are described, so that GPUs need not be present."""

import random
import re
from collections import Counter

import numpy as np
import pytest

import trainshed
from support import warnings, write_files
from trainshed import InputError
from trainshed.config.loading import load_config
from trainshed.engines.batches import split_batch
from trainshed.engines.planning import plan_devices, warn_about_devices
from trainshed.records import Gpu, Machine
from trainshed.workers.hardware import count_visible_gpus

HOSTS = "strategy.hosts=[a,b]"


def machine(gpus=0, identity="one", generation=8, first_slot=0):
    return Machine(tuple(Gpu("GPU", generation, str(first_slot + n)) for n in range(gpus)), identity, "")


def strategy(overrides):
    return load_config("train/digits", ["train.batch_size=24", *overrides.split()]).strategy


def plan(overrides, *machines, batch_size=24):
    return plan_devices(strategy(overrides), machines, batch_size, "auto")


@pytest.mark.parametrize(
    ("overrides", "present", "described", "used", "all_reduce"),
    [
        ("", 4, "one_device on 1 GPU", (0,), None),
        ("strategy.devices=GPU:2", 4, "one_device on 1 GPU", (2,), None),
        ("strategy.devices=CPU", 4, "one_device on 1 CPU", (), None),
        ("strategy=mirrored", 4, "mirrored on 4 GPUs", (0, 1, 2, 3), "nccl"),
        ("strategy=mirrored", 0, "mirrored on 1 CPU", (), "reduction_to_one_device"),
        ("strategy.devices=[3,1]", 4, "mirrored on 2 GPUs", (3, 1), "nccl"),
        (
            "strategy.devices=2 strategy.all_reduce=hierarchical_copy",
            4,
            "on 2 GPUs",
            (0, 1),
            "hierarchical_copy",
        ),
        ("strategy.devices=4", 1, "mirrored on 4 simulated GPUs", (0,), "reduction_to_one_device"),
        ("strategy.devices=4", 0, "mirrored on 4 simulated CPUs", (), "reduction_to_one_device"),
        ("strategy=central_storage", 3, "central_storage on 3 GPUs", (0, 1, 2), None),
        ("strategy=multi_worker", 2, "multi_worker on 2 GPUs", (0, 1), "nccl"),
        ("strategy=multi_worker strategy.devices=3", 0, "multi_worker on 3 simulated CPUs", (), "ring"),
    ],
)
def test_a_strategy_gets_its_devices(overrides, present, described, used, all_reduce):
    devices = plan(overrides, machine(present))
    assert described in devices.describe()
    assert (devices.gpus, devices.all_reduce) == (used, all_reduce)
    assert devices.batch_per_replica * devices.replicas == 24


@pytest.mark.parametrize("typed", ["GPU:1", "gpu:1", "/gpu:1", "/device:GPU:1", "cuda:1", "[1]", "gpu1"])
def test_a_device_is_known_by_each_of_its_names(typed):
    assert strategy(f"strategy.devices={typed}").devices == ["GPU:1"]


def test_addresses_get_the_default_port_and_imply_multi_worker():
    given = strategy("strategy.hosts=[Node-1,10.0.0.2:9000,'[::1]']")
    assert (given.name, given.hosts) == ("multi_worker", ["node-1:7700", "10.0.0.2:9000", "[::1]:7700"])


def test_hosts_bring_all_their_gpus_and_the_oldest_sets_the_precision():
    devices = plan(HOSTS, machine(2), machine(2, "other", generation=7))
    assert devices.describe() == "multi_worker on 4 GPUs of 2 hosts, mixed_float16"
    assert devices.for_one_worker().layout == plan("", machine(2)).layout


def test_hosts_are_simulated_only_if_they_share_their_devices():
    assert plan(HOSTS, machine(), machine()).simulated
    assert plan(HOSTS, machine(1), machine(1)).simulated
    assert not plan(HOSTS, machine(), machine(identity="other")).simulated
    assert not plan(HOSTS, machine(1), machine(1, first_slot=1)).simulated


def test_simulated_devices_and_an_unread_setting_get_a_warning(heard):
    overrides = "strategy=central_storage strategy.devices=2 strategy.all_reduce=nccl"
    warn_about_devices(strategy(overrides), plan(overrides, machine()))
    assert warnings(heard).splitlines() == [
        "The 2 devices are simulated on one CPU, so they add no speed.",
        "strategy=central_storage does not read strategy.all_reduce.",
    ]


@pytest.mark.parametrize(
    ("overrides", "gpus", "message"),
    [
        (
            "strategy.devices=[0,2]",
            [2],
            "names GPU:2, which is not there. This machine has CPU:0, GPU:0, GPU:1.",
        ),
        ("strategy.devices=CPU:1", [0], "names CPU:1, which is not there"),
        ("strategy=mirrored", [5], "train.batch_size=24 cannot be split over 5 devices. Use 20 or 25"),
        ("strategy.devices=2 strategy.all_reduce=nccl", [1], "nccl needs a real GPU for each replica"),
        (HOSTS, [2, 1], "the same number of GPUs, but a:7700 has 2, b:7700 has 1"),
        ("strategy.devices=0", [1], "should be a count from 1 to 64, or name devices"),
        ("strategy.devices=[0,gpu:0]", [1], "lists GPU:0 twice"),
        ("strategy.devices=[cpu,0]", [1], "should list GPUs, or else the CPU"),
        ("strategy.devices=[]", [1], "should list GPUs"),
        ("strategy.devices=tpu", [1], "should be a count, a device such as GPU:1"),
        ("strategy.devices=true", [1], "strategy.devices=true: should"),
        ("strategy=mirrored strategy.all_reduce=ring", [2], "has no all_reduce=ring. Choose from: nccl,"),
        ("strategy.hosts=[a]", [0], "should list 2 to 64 hosts"),
        ("strategy.hosts=[a,a:7700]", [0], "lists a:7700 twice"),
        ("strategy.hosts=[a,b:99999]", [0], "b:99999 is not an address"),
        ("strategy.hosts=[a,http://b]", [0], "http://b is not an address"),
        (f"{HOSTS} strategy=mirrored", [0, 0], "stays on one machine"),
        (f"{HOSTS} strategy.devices=4", [0, 0], "Leave strategy.devices out"),
    ],
)
def test_what_cannot_run_is_refused(overrides, gpus, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(overrides, *map(machine, gpus))


@pytest.mark.parametrize("recipe", ["train/imagenette", "benchmark/towers"])
def test_a_device_that_is_not_there_is_refused_before_any_work(recipe, home):
    with pytest.raises(InputError, match="GPU:63, which is not there"):
        trainshed.run(recipe, ["strategy.devices=GPU:63"])
    assert not home.exists()


@pytest.mark.parametrize(("visible", "count"), [(None, 3), ("2,0", 2), ("", 0), ("-1", 0)])
def test_gpus_are_counted_without_a_framework(tmp_path, monkeypatch, visible, count):
    write_files(tmp_path, {"nvidia-smi": "#!/bin/sh\nprintf 'A, 1 MiB, 1\\nA, 1 MiB, 1\\nA, 1 MiB, 1\\n'\n"})
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert count_visible_gpus() == count


def test_every_row_counts_once_and_no_share_is_empty_or_too_large():
    generator = random.Random(0)
    for _ in range(500):
        rows, replicas = generator.randint(1, 70), generator.randint(1, 9)
        micro_batch_size = generator.choice([None, 1, 2, 3, 8])
        weights = Counter()
        for part in split_batch(np.arange(rows), replicas, micro_batch_size):
            assert len(part.shards) == replicas
            # Only copies, which fill empty shares, can make a share of two where one was asked for.
            limit = max(micro_batch_size or rows, min(part.copies, 2))
            assert all(0 < len(share) <= limit for share in part.shards)
            for row in np.concatenate(part.shards):
                weights[row] += 1 / part.copies
        assert weights == pytest.approx(dict.fromkeys(range(rows), 1))
