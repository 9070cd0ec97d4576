"""Shows that each device computes, and that a sum reaches every one."""

from typing import Any

import torch
import torch.distributed as dist

from trainshed.engines.pytorch.devices import activate
from trainshed.errors import RunError
from trainshed.events import Caution, emit
from trainshed.records import Devices
from trainshed.workers.place import place

SIDE = 64
# Without one of these, a CPU only emulates the type.
CPU_FEATURES = {"mixed_bfloat16": ("bf16",), "mixed_float16": ("fp16", "fp16_arith")}


def prove_devices(devices: Devices) -> list[dict[str, Any]]:
    rank = activate(devices)
    # Small whole numbers, whose product is exact in any precision that a GPU may choose.
    left, right = torch.randint(-4, 5, (2, SIDE, SIDE), generator=torch.Generator().manual_seed(0))
    product = left.float().to(rank.device) @ right.float().to(rank.device)
    if not torch.equal(product.cpu().long(), left @ right):
        raise RunError(f"{rank.device} got a matrix product wrong.")
    variable, expected = torch.tensor(place.rank + 1.0, device=rank.device), sum(range(devices.count + 1))
    if not rank.is_alone:
        dist.all_reduce(variable)
    if variable.item() != expected:
        raise RunError(
            f"A sum over the devices is {variable.item():g} on {rank.device}, and should be {expected}."
        )
    _caution_about_emulation(devices)
    row = {
        "replica": rank.replica,
        "stage": rank.stage,
        "worker": place.addresses[place.rank] if place.addresses else "local",
        "simulated": devices.simulated,
        "product on": str(product.device),
        "variable": variable.item(),
        "expected": expected,
    }
    return [row]


def _caution_about_emulation(devices: Devices) -> None:
    needed = CPU_FEATURES.get(devices.precision)
    features = [name for name, is_there in torch.cpu.get_capabilities().items() if is_there is True]
    if needed and not devices.gpus and not any(name.endswith(needed) for name in features):
        emit(Caution(f"This CPU only emulates {devices.precision}, which is far slower than float32."))
