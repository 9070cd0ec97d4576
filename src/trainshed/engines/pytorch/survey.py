"""Describes this machine as PyTorch sees it."""

import torch

from trainshed.engines.gpu_warnings import INSTALL, describe_unusable_gpus
from trainshed.engines.hardware import machine_identity, speed_digest
from trainshed.engines.pytorch.gpus import find_gpus, turn_off_tf32
from trainshed.records import Gpu, Machine


def survey(with_gpus: bool = True) -> Machine:
    """Describe this machine. Without `with_gpus` it does not touch CUDA, whose failure would not matter."""
    if not with_gpus:
        return Machine((), machine_identity(), speed_digest())
    usable, cause = find_gpus()
    return Machine(
        tuple(map(_describe, usable)), machine_identity(), speed_digest(), _warn(len(usable), cause)
    )


def select_first_gpu() -> bool:
    """Send a registered model to the first usable GPU. Returns False if it might choose an unusable one."""
    usable, _ = find_gpus()
    if usable and usable[0].type == "cuda":
        torch.cuda.set_device(usable[0])
        turn_off_tf32()
    return bool(usable) or not torch.cuda.is_available()


def _describe(device: torch.device) -> Gpu:
    if device.type == "mps":
        return Gpu("Apple GPU", generation=0, slot="0", backend="mps")
    properties = torch.cuda.get_device_properties(device)
    return Gpu(properties.name, properties.major, slot=str(properties.uuid))


def _warn(usable: int, cause: str) -> str:
    if cause and torch.backends.mps.is_available():
        return f"PyTorch cannot use Apple's GPU: {cause.rstrip('.')}. Set parallel.device=cpu."
    if not torch.version.cuda:
        return describe_unusable_gpus("PyTorch", usable, None, f"This is its CPU build. {INSTALL}")
    if cause:
        cause = (
            f"{cause.rstrip('.')}. Check the driver, or install a build of PyTorch that fits the driver and "
            "the GPU; `trainshed doctor` tests it."
        )
    return describe_unusable_gpus("PyTorch", usable, int(torch.version.cuda.partition(".")[0]), cause)
