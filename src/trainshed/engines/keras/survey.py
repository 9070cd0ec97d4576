"""Describes this machine as TensorFlow sees it."""

import ctypes
import os

import tensorflow as tf

from trainshed.engines.gpu_warnings import INSTALL, describe_unusable_gpus
from trainshed.engines.hardware import machine_identity, speed_digest
from trainshed.engines.keras.devices import CUDA, MIN_CAPABILITY, usable_gpus
from trainshed.records import Gpu, Machine

NEEDED = ("cudart.so.12", "cublas.so.12", "cufft.so.11", "cusolver.so.11", "cusparse.so.12", "cudnn.so.9")


def survey(with_gpus: bool = True) -> Machine:
    """Describe this machine. Does not start TensorFlow's runtime, so any layout is still possible."""
    if not with_gpus:
        return Machine((), machine_identity(), speed_digest())
    listed, usable = tf.config.list_physical_devices("GPU"), usable_gpus()
    slots = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(listed))))).split(",")
    gpus = tuple(_describe(gpu, slot) for gpu, slot in zip(listed, slots, strict=False) if gpu in usable)
    cuda = CUDA if tf.test.is_built_with_cuda() else None
    warning = describe_unusable_gpus("TensorFlow", len(gpus), cuda, _cause(len(listed), len(usable)))
    return Machine(gpus, machine_identity(), speed_digest(), warning)


def select_first_gpu() -> bool:
    """Send a registered model to the first usable GPU, with TF32 off. Returns True: any GPU can be hidden."""
    tf.config.experimental.enable_tensor_float_32_execution(False)
    tf.config.set_visible_devices(usable_gpus()[:1], "GPU")
    return True


def _describe(gpu: tf.config.PhysicalDevice, slot: str) -> Gpu:
    details = tf.config.experimental.get_device_details(gpu)
    return Gpu(details.get("device_name", "GPU"), details.get("compute_capability", (0, 0))[0], slot)


def _cause(listed: int, usable: int) -> str:
    if not tf.test.is_built_with_cuda():
        return "This build has no CUDA code. PyPI's `tensorflow` has it on x86-64 Linux only."
    if usable < listed:
        return (
            f"It needs compute capability {'.'.join(map(str, MIN_CAPABILITY))} or more. "
            "Use a newer GPU, or hide the old one with CUDA_VISIBLE_DEVICES."
        )
    for name in NEEDED if not listed else ():
        try:
            ctypes.CDLL(f"lib{name}")
        except OSError:
            return f"It finds no lib{name}. {INSTALL}"
    return ""
