"""Describes this machine as PyTorch sees it, and tests that its devices compute correctly."""

from typing import Any

import torch
import torch.distributed as dist

from trainshed.engines.cuda import INSTALL, describe_unusable_gpus
from trainshed.engines.torch.devices import activate
from trainshed.errors import RunError
from trainshed.events import warn
from trainshed.records import Devices, Gpu, Machine
from trainshed.serving.torch_gpus import find_gpus, turn_off_tf32
from trainshed.workers.hardware import machine_identity, speed_digest
from trainshed.workers.network import this_worker

MATRIX_SIZE = 64
# Without one of these, a CPU only emulates the type.
CPU_FEATURES = {"mixed_bfloat16": ("bf16",), "mixed_float16": ("fp16", "fp16_arith")}


def describe_machine(with_gpus: bool = True) -> Machine:
    """Describe this machine. Without `with_gpus` it does not touch CUDA, whose failure would not matter."""
    if not with_gpus:
        return Machine((), machine_identity(), speed_digest())
    usable, cause = find_gpus()
    gpus = tuple(map(_describe, usable))
    return Machine(gpus, machine_identity(), speed_digest(), _gpu_warning(len(gpus), cause))


def select_first_gpu() -> bool:
    """Send a registered model to the first usable GPU. Returns False if it might choose an unusable one."""
    usable, _ = find_gpus()
    if usable and usable[0].type == "cuda":
        torch.cuda.set_device(usable[0])
        turn_off_tf32()
    return bool(usable) or not torch.cuda.is_available()


def verify_devices(devices: Devices) -> list[dict[str, Any]]:
    """Test a matrix product and an all-reduce. Returns one row of results, for this process."""
    rank = activate(devices)
    # Small whole numbers, whose product is exact in any precision that a GPU may choose.
    left, right = torch.randint(
        -4, 5, (2, MATRIX_SIZE, MATRIX_SIZE), generator=torch.Generator().manual_seed(0)
    )
    product = left.float().to(rank.device) @ right.float().to(rank.device)
    if not torch.equal(product.cpu().long(), left @ right):
        raise RunError(f"{rank.device} got a matrix product wrong.")
    variable, expected = (
        torch.tensor(this_worker.rank + 1.0, device=rank.device),
        sum(range(devices.count + 1)),
    )
    if not rank.is_alone:
        dist.all_reduce(variable)
    if variable.item() != expected:
        raise RunError(
            f"A sum over the devices is {variable.item():g} on {rank.device}, and should be {expected}."
        )
    _warn_about_emulation(devices)
    row = {
        "replica": rank.replica,
        "stage": rank.stage,
        "worker": this_worker.addresses[this_worker.rank] if this_worker.addresses else "local",
        "simulated": devices.simulated,
        "product on": str(product.device),
        "variable": variable.item(),
        "expected": expected,
    }
    return [row]


def _describe(device: torch.device) -> Gpu:
    if device.type == "mps":
        return Gpu("Apple GPU", generation=0, slot="0", backend="mps")
    properties = torch.cuda.get_device_properties(device)
    return Gpu(properties.name, properties.major, slot=str(properties.uuid))


def _gpu_warning(usable: int, cause: str) -> str:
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


def _warn_about_emulation(devices: Devices) -> None:
    needed = CPU_FEATURES.get(devices.precision)
    features = [name for name, is_there in torch.cpu.get_capabilities().items() if is_there is True]
    if needed and not devices.gpus and not any(name.endswith(needed) for name in features):
        warn(f"This CPU only emulates {devices.precision}, which is far slower than float32.")
