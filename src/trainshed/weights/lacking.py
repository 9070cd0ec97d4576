"""Holds the devices that a checkpoint records against this machine's, with no JAX to ask."""

import re
from pathlib import Path

from trainshed.errors import some_of
from trainshed.weights.placements import Device, Mesh, Placement

# JAX has written cuda:0, gpu:0, cuda(id=0), cpu:0, TFRT_CPU_0 and TPU_0(process=0,(0,0,0,0)).
DEVICE = re.compile(r"(?:tfrt_)?(cpu|cuda|gpu|tpu)(?:[:_]|\(id=)(\d{1,9})", re.IGNORECASE)
TPU_FILES = ("accel[0-9]*", "vfio/[0-9]*")


def describe_lacking(placements: list[Placement], gpus: int) -> list[str]:
    """In sentences."""
    devices = list(dict.fromkeys(each.name for each in placements if isinstance(each, Device)))
    meshes = dict.fromkeys(each for each in placements if isinstance(each, Mesh))
    here, lacking, unknown = (
        some_of((name for name in devices if _is_here(name, gpus) is answer), 8)
        for answer in (True, False, None)
    )
    sentences = []
    if lacking:
        sentences.append(f"This machine lacks {lacking}, so Orbax's plain restore would fail here.")
    if here:
        sentences.append(f"This machine has {here}.")
    if unknown:
        sentences.append(f"Only JAX can tell whether this machine has {unknown}.")
    return [*sentences, *dict.fromkeys(line for mesh in meshes for line in _describe_mesh(mesh, gpus))]


def _is_here(name: str, gpus: int) -> bool | None:
    found = DEVICE.match(name)
    if found is None:
        return None
    if found[1].lower() == "tpu":
        return None if _may_have_tpus() else False
    # Unless a flag tells it otherwise, JAX counts all cores as one device.
    return int(found[2]) < (1 if found[1].lower() == "cpu" else gpus)


def _describe_mesh(mesh: Mesh, gpus: int) -> list[str]:
    ids = f" (ids {some_of(map(str, mesh.device_ids), 8)})" if mesh.device_ids else ""
    needed = max(mesh.device_ids or (mesh.size - 1,)) + 1
    verdict = f", so it lacks devices of {mesh.layout}" * (needed > max(gpus, 1) and not _may_have_tpus())
    return [
        f"{mesh.layout} spans {mesh.size:,} device(s){ids}, of a kind that is not recorded.",
        f"This machine has {gpus} NVIDIA GPU(s) and one CPU device{verdict}.",
    ]


def _may_have_tpus() -> bool:
    return any(any(Path("/dev").glob(pattern)) for pattern in TPU_FILES)
