"""Gives this worker its device, and joins it to the others of its job."""

import functools
import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

from trainshed.cores import count_cores, default_thread_limits
from trainshed.errors import RunError
from trainshed.records import Devices
from trainshed.serving.torch_gpus import find_gpus, turn_off_tf32
from trainshed.workers.network import split_address, this_worker


@dataclass(frozen=True)
class Rank:
    """This process's replica and stage. A replica's stages are adjacent, to share a host if they can."""

    device: torch.device
    replica: int = 0
    replicas: int = 1
    stage: int = 0
    stages: int = 1
    across_replicas: Any = None  # The process group of this stage in every replica.
    along_pipeline: Any = None  # The process group of this replica's stages.

    @property
    def is_alone(self) -> bool:
        return self.replicas * self.stages == 1

    def sum_over_job(self, *values: float) -> list[float]:
        """Return each value's sum over all processes. Every process must call this."""
        sums = torch.tensor(values, dtype=torch.float64)
        if not self.is_alone:
            dist.all_reduce(sums)
        return sums.tolist()


def activate(devices: Devices) -> Rank:
    """Take this process's device and its part of the cores, and join the job's process group."""
    here = devices.machines[this_worker.rank].identity  # As recorded: a restart of the machine changes it.
    neighbours = [rank for rank, machine in enumerate(devices.machines) if machine.identity == here]
    is_users_choice = os.environ.get("OMP_NUM_THREADS") not in (None, *default_thread_limits().values())
    if len(neighbours) > 1 and not is_users_choice:
        torch.set_num_threads(max(count_cores() // len(neighbours), 1))
    if devices.gpus:
        device = _take_gpu(devices.gpus[neighbours.index(this_worker.rank)])
    else:
        device = torch.device("cpu")
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Autograd and the optimizers would still call on CUDA.
    return (
        _join_workers(device, devices.replicas, len(devices.stages) or 1)
        if devices.count > 1
        else Rank(device)
    )


def start(devices: Devices, seed: int) -> str:
    """Set PyTorch up for a problem's code, and return the name of its device."""
    torch.manual_seed(seed)
    return str(activate(devices).device)


def _take_gpu(index: int) -> torch.device:
    usable, _ = find_gpus()
    if index >= len(usable):
        raise RunError("PyTorch can no longer use a GPU that `context` found. `trainshed doctor` says why.")
    if usable[index].type == "cuda":
        torch.cuda.set_device(usable[index])
    turn_off_tf32()
    return usable[index]


@functools.cache
def _join_workers(device: torch.device, replicas: int, stages: int) -> Rank:
    """Set up the process groups. Blocks until every worker has called it."""
    assert this_worker.listener, "the worker group gives each worker its port and rank first"
    # Gloo and NCCL would listen wherever the machine's name points, which may be too public or too private.
    for interface in _interfaces_with(this_worker.listener.getsockname()[0])[:1]:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    store = dist.TCPStore(  # type: ignore[attr-defined]
        *split_address(this_worker.addresses[0]),
        world_size=replicas * stages,
        is_master=this_worker.is_chief,
        timeout=timedelta(minutes=30),  # The worker group hears of a lost worker much sooner.
        master_listen_fd=this_worker.listener.detach() if this_worker.is_chief else None,
    )
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=this_worker.rank, world_size=replicas * stages)
    mesh = init_device_mesh(device.type, (replicas, stages))
    replica, stage = divmod(this_worker.rank, stages)
    return Rank(device, replica, replicas, stage, stages, mesh.get_group(0), mesh.get_group(1))


def _interfaces_with(address: str) -> list[str]:
    import psutil  # One process alone needs nothing but torch and transformers.

    wanted = "127.0.0.1" if address.startswith("127.") else address
    return [name for name, own in psutil.net_if_addrs().items() if wanted in (each.address for each in own)]
