"""A machine whose driver lists GPUs, and TensorFlow. ../torch/test_gpus.py has PyTorch."""

import dataclasses
import json
import re
import shutil
import sys
from contextlib import closing

import pytest

from nvidia import stand_in_driver
from support import COLOURS, command, ran, task, warnings
from trainshed.engines.cuda import describe_unusable_gpus
from trainshed.engines.planning import plan_devices
from trainshed.errors import RunError
from trainshed.records import Gpu, Machine
from trainshed.tasks.context import warn_of_unusable_gpus
from trainshed.workers.group import Workers
from trainshed.workers.strategies import StrategySettings

UNUSABLE = "The NVIDIA driver lists 4 GPU(s), and TensorFlow can use none."
NO_GPU = Machine((), "here", "")


def one_device(machine):
    return plan_devices(StrategySettings(name="one_device"), [machine], None, "auto")


def test_every_run_warns_of_an_unusable_gpu_and_looks_again(project, monkeypatch):
    stand_in_driver(project.root, monkeypatch)
    first, second, dry = project.run(), project.run(), project.run(dry_run=True)
    for summary in (first, second, dry):
        assert [text.startswith(UNUSABLE) for text in summary["warnings"]].count(True) == 1
    # The framework is asked again, so any mend is seen. While the answer stays, nothing else reruns.
    assert ran(second) == ["context"]
    assert task(second, "context")["reason"] == "a GPU was unusable last time"


def test_a_run_that_asks_for_the_cpu_is_not_warned_and_stays_cached(project, monkeypatch):
    stand_in_driver(project.root, monkeypatch)
    assert "GPU" not in " ".join(project.run("strategy.devices=CPU")["warnings"])
    assert ran(project.run("strategy.devices=CPU", dry_run=True)) == []
    monkeypatch.setenv("LD_LIBRARY_PATH", str(project.root))  # A working GPU can be lost in this way.
    assert ran(project.run("strategy.devices=CPU", dry_run=True))[0] == "context"


def test_predict_warns_and_answers(project, monkeypatch, capsys):
    stand_in_driver(project.root, monkeypatch)
    done = command(capsys, "predict", "colours", project.photos / "val" / "red" / "100.png")
    assert (done.returncode, UNUSABLE in done.stderr) == (0, True)
    assert json.loads(done.stdout)["label"] in COLOURS


@pytest.mark.slow
def test_doctor_names_what_each_framework_can_use_and_the_way_out(tmp_path, monkeypatch, capsys):
    stand_in_driver(tmp_path, monkeypatch, version="470.1")
    done = command(capsys, "doctor")
    assert done.returncode == 1
    assert "4 x NVIDIA A100, 40960 MiB, driver 470.1" in done.stdout
    for name in ("TensorFlow", "PyTorch"):
        assert re.search(rf"^{name} .* can use the CPU only, and trains in float32$", done.stdout, re.M)
        assert re.search(rf"^Warning: .* and {name} can use none\. .*(Run|Update|PyPI)", done.stdout, re.M)


@pytest.mark.parametrize(
    ("driver", "usable", "expected"),
    [
        ({}, 4, ""),
        ({}, 3, "lists 4 GPU(s), and It can use 3. Its own cause."),
        ({"version": "550.54.15"}, 0, "needs driver 580 or newer, and this one is 550. Update the driver"),
        (
            {"failure": "Driver/library version mismatch"},
            0,
            "fails: Driver/library version mismatch. Restart",
        ),
        ({"failure": "No devices were found", "status": 6}, 0, ""),
        ({"failure": "Driver/library version mismatch", "gpus": 0}, 0, ""),  # CUDA_VISIBLE_DEVICES is empty.
    ],
)
def test_the_warning_names_the_cause(driver, usable, expected, tmp_path, monkeypatch):
    stand_in_driver(tmp_path, monkeypatch, **driver)
    warning = describe_unusable_gpus("It", usable, 13, "Its own cause.")
    assert expected in warning if expected else warning == ""


def test_a_warning_names_its_workers_unless_all_have_it(heard):
    broken = dataclasses.replace(NO_GPU, gpu_warning="No CUDA.")
    warn_of_unusable_gpus([broken, broken])
    warn_of_unusable_gpus([NO_GPU, broken, broken])
    assert warnings(heard).splitlines() == ["No CUDA.", "Worker 1, 2: No CUDA."]


@pytest.mark.slow
def test_a_gpu_that_has_gone_since_context_is_named(tmp_path, monkeypatch):
    stand_in_driver(tmp_path, monkeypatch)
    devices = one_device(Machine((Gpu("A100", 8, "0"),), "here", ""))
    with closing(Workers(tmp_path / "log")) as workers, pytest.raises(RunError, match="trainshed doctor"):
        workers.any().call("trainshed.engines.keras.devices:activate", devices=devices)


def test_training_and_a_registered_model_use_no_tf32_and_take_memory_as_needed(project, home, monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    served = next((home / "cache").rglob("served/graph")).parent
    with closing(Workers(project.root / "log")) as workers:
        assert workers.any().call("on_gpus:keras_state", devices=one_device(NO_GPU)) == (False, "true")
        assert workers.any().call("on_gpus:keras_state", graph=served) == (False, "true")


@pytest.mark.skipif(sys.platform != "linux" or bool(shutil.which("nvidia-smi")), reason="needs no GPU")
def test_a_machine_with_no_driver_gets_no_warning(project):
    assert "GPU" not in " ".join(project.first["warnings"])
