"""Describes this machine as TensorFlow sees it, and tests that its devices compute correctly."""

import ctypes
import os
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.cuda import INSTALL, describe_unusable_gpus
from trainshed.engines.keras.devices import CUDA, MIN_CAPABILITY, activate, usable_gpus
from trainshed.errors import RunError
from trainshed.records import Devices, Gpu, Machine
from trainshed.workers.hardware import machine_identity, speed_digest
from trainshed.workers.network import this_worker

CUDA_LIBS = ("cudart.so.12", "cublas.so.12", "cufft.so.11", "cusolver.so.11", "cusparse.so.12", "cudnn.so.9")
MATRIX_SIZE = 64


def describe_machine(with_gpus: bool = True) -> Machine:
    """Describe this machine. Does not start TensorFlow's runtime, so any layout is still possible."""
    if not with_gpus:
        return Machine((), machine_identity(), speed_digest())
    listed, usable = tf.config.list_physical_devices("GPU"), usable_gpus()
    slots = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(listed))))).split(",")
    gpus = tuple(_describe(gpu, slot) for gpu, slot in zip(listed, slots, strict=False) if gpu in usable)
    cuda = CUDA if tf.test.is_built_with_cuda() else None
    warning = describe_unusable_gpus("TensorFlow", len(gpus), cuda, _why_unusable(len(listed), len(usable)))
    return Machine(gpus, machine_identity(), speed_digest(), warning)


def select_first_gpu() -> bool:
    """Send a registered model to the first usable GPU, with TF32 off. Returns True: any GPU can be hidden."""
    tf.config.experimental.enable_tensor_float_32_execution(False)
    tf.config.set_visible_devices(usable_gpus()[:1], "GPU")
    return True


def verify_devices(devices: Devices) -> list[dict[str, Any]]:
    """Test a matrix product and an all-reduce. Returns a row of results for each local replica."""
    strategy = activate(devices)
    local = strategy.extended.worker_devices
    copies = _update_a_variable(strategy)
    expected = devices.replicas * (devices.replicas + 1) // 2
    rows = []
    for index, device in enumerate(local):
        copy = copies[index % len(copies)]  # Under central storage the replicas share one.
        row = {
            "replica": this_worker.rank * len(local) + index,
            "worker": this_worker.addresses[this_worker.rank] if this_worker.addresses else "local",
            "simulated": devices.simulated,
            "product on": _multiply_on(device),
            "variable on": _short_name(copy.device),
            "variable": float(copy.numpy()),
            "expected": expected,
        }
        if row["variable"] != expected:
            raise RunError(
                f"The copy of a variable on {row['variable on']} holds {row['variable']:g} and should hold "
                f"{expected}: the devices do not exchange values. Try another strategy.all_reduce."
            )
        rows.append(row)
    return rows


def _describe(gpu: tf.config.PhysicalDevice, slot: str) -> Gpu:
    details = tf.config.experimental.get_device_details(gpu)
    return Gpu(details.get("device_name", "GPU"), details.get("compute_capability", (0, 0))[0], slot)


def _why_unusable(listed: int, usable: int) -> str:
    if not tf.test.is_built_with_cuda():
        return "This build has no CUDA code. PyPI's `tensorflow` has it on x86-64 Linux only."
    if usable < listed:
        return (
            f"It needs compute capability {'.'.join(map(str, MIN_CAPABILITY))} or more. "
            "Use a newer GPU, or hide the old one with CUDA_VISIBLE_DEVICES."
        )
    if listed:
        return ""
    for name in CUDA_LIBS:
        try:
            ctypes.CDLL(f"lib{name}")
        except OSError:
            return f"It finds no lib{name}. {INSTALL}"
    return ""


def _multiply_on(device: str) -> str:
    # Small whole numbers, whose product is exact even where a GPU rounds to TensorFloat-32.
    left, right = np.random.default_rng(0).integers(-4, 5, (2, MATRIX_SIZE, MATRIX_SIZE)).astype(np.float32)
    with tf.device(device):
        product = tf.matmul(left, right)
    if _short_name(product.device) != _short_name(device):
        raise RunError(
            f"A matrix product that was placed on {_short_name(device)} ran on {_short_name(product.device)}."
        )
    if not np.array_equal(product.numpy(), left @ right):
        raise RunError(f"{_short_name(device)} got a matrix product wrong.")
    return _short_name(product.device)


def _update_a_variable(strategy: tf.distribute.Strategy) -> tuple[tf.Variable, ...]:
    """Take one step of an optimizer, whose reduction a plain `assign_add` would bypass.

    Replica n's gradient adds n + 1, so only the sum over all of them gives the expected value.
    """
    with strategy.scope():
        variable, optimizer = keras.Variable(0.0, dtype="float32"), keras.optimizers.SGD(learning_rate=1.0)
        optimizer.build([variable])

    def step() -> None:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        optimizer.apply([-tf.cast(replica + 1, tf.float32)], [variable])

    tf.function(lambda: strategy.run(step), autograph=False)()
    copies: tuple[tf.Variable, ...] = strategy.experimental_local_results(variable.value)
    return copies


def _short_name(device: str) -> str:
    spec = tf.DeviceSpec.from_string(device)
    return f"{spec.device_type}:{spec.device_index}"
