"""PyTorch on a machine whose GPUs it cannot use, and on a Mac."""

import shutil
from contextlib import closing

import pytest

from nvidia import stand_in_driver
from support import REPOSITORY, finish, start, warnings
from trainshed.cache.atomic import write_json
from trainshed.engines.planning import plan_ranks, warn_about_ranks
from trainshed.records import Gpu, Machine
from trainshed.workers.group import Workers
from trainshed.workers.strategies import ParallelSettings

ENGINE = "trainshed.engines.torch.diagnostics"
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
MAC = Machine((Gpu("Apple GPU", 0, "0", backend="mps"),), "here", "")


@pytest.mark.slow
@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_an_unusable_cuda_leaves_the_job_on_the_cpu(device, tmp_path, monkeypatch):
    stand_in_driver(tmp_path, monkeypatch, gpus=1)
    with closing(Workers(tmp_path / "log")) as workers:
        machine = workers.any().call(f"{ENGINE}:describe_machine", with_gpus=device == "auto")
        devices = plan_ranks(ParallelSettings(device=device), [machine], 8, "auto")
        [placed] = workers.on(devices).call(f"{ENGINE}:verify_devices", devices=devices)
        visible = workers.on(devices).call("os:getenv", key="CUDA_VISIBLE_DEVICES")
    assert (placed["product on"], visible) == ("cpu", "")
    assert ("lists 1 GPU(s), and PyTorch can use none" in machine.gpu_warning) == (device == "auto")


@pytest.mark.parametrize(
    ("capability", "built_for", "expected"),
    [
        ((6, 1), CUDA_13, False),
        ((7, 0), CUDA_13, False),
        ((7, 5), CUDA_13, True),
        ((8, 9), CUDA_13, True),
        ((12, 1), CUDA_13, True),
        ((13, 0), CUDA_13, False),
        ((13, 0), ["sm_90a", "compute_120"], True),
    ],
)
def test_a_gpu_is_usable_only_if_the_build_has_kernels_for_it(capability, built_for, expected, worker):
    assert (
        worker.call("trainshed.serving.torch_gpus:has_kernels", capability=capability, built_for=built_for)
        == expected
    )


def test_auto_takes_apples_gpu_for_one_process(heard):
    def plan(precision="auto", **settings):
        parallel = ParallelSettings(**settings)
        devices = plan_ranks(parallel, [MAC] * parallel.processes, 8, precision)
        warn_about_ranks(parallel, devices)
        return devices.describe()

    assert plan() == "1 replica on 1 GPU, float32"
    assert plan("mixed_bfloat16") == "1 replica on 1 GPU, mixed_bfloat16"
    assert (plan(device="cpu"), warnings(heard)) == ("1 replica on 1 CPU, float32", "")
    assert plan(replicas=2) == "2 replicas on 2 simulated CPUs, float32"
    assert "Apple's GPU takes one process" in warnings(heard)


def test_the_predictor_takes_a_device_that_is_neither_cpu_nor_cuda(worker, tiny_bert, tmp_path):
    shutil.copytree(tiny_bert.folder, tmp_path / "checkpoint")
    write_json(tmp_path / "model.json", {"window": 40, "stride": 12, "max_passage_chars": 1000})
    # `meta` is the only such device that every machine has.
    assert worker.call("on_gpus:predictor_on", folder=tmp_path, device="meta") == ("meta", 16_384)


def test_a_recomputed_layer_draws_the_same_dropout_masks_where_torch_keeps_no_state(worker):
    forgetful, replaying = worker.call("on_gpus:recomputation_errors")
    assert (forgetful > 1, replaying) == (True, 0)


@pytest.mark.slow
def test_the_gpu_check_runs_with_no_library_of_ours_and_no_network():
    absent = ["hydra", "keras", "mlflow", "pandas", "platformdirs", "prefect", "sklearn", "tensorflow"]
    script = str(REPOSITORY / "benchmarks" / "gpu_check.py")
    code = (
        f"import runpy, sys; sys.modules |= dict.fromkeys({absent}); "
        f"runpy.run_path({script!r}, run_name='__main__')"
    )
    done = finish(start("-c", code, "--cpu", program="python", HF_HUB_OFFLINE=1, OMP_NUM_THREADS=1))
    assert done.returncode == 0, done.stdout + done.stderr
    assert (done.stdout.count("\nok "), done.stdout.count("times as fast")) == (15, 2)
