"""A job's tensors, which are spread over its processes, as one file on the chief's machine."""

import json
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from trainshed.engines.checkpoints import checkpoint_file, new_checkpoint, newest_whole
from trainshed.engines.pytorch.devices import Rank
from trainshed.workers.place import place

FORMAT = 1
HEADER = "header.json"

Named = dict[str, torch.Tensor]


def to_chief(own: Named, rank: Rank) -> Iterator[tuple[str, torch.Tensor]]:
    """Every process runs through this, and the chief gets each name once.

    One at a time, so that it never holds the whole job's state.
    """
    lists: list[Any] = [{name: (tensor.shape, tensor.dtype) for name, tensor in own.items()}]
    if not rank.is_alone:
        ours, lists = lists[0], [None] * dist.get_world_size()
        dist.all_gather_object(lists, ours)
    holders = {name: holder for holder, listed in reversed(list(enumerate(lists))) for name in listed}
    for name, holder in holders.items():
        if place.is_chief and holder == 0:
            yield name, own[name].detach().cpu()
        elif place.is_chief:
            shape, dtype = lists[holder][name]
            dist.recv(received := torch.empty(shape, dtype=dtype), holder)
            yield name, received
        elif holder == place.rank:
            dist.send(own[name].detach().cpu().contiguous(), 0)


def save_checkpoint(folder: Path, step: int, header: dict[str, Any], own: Named, rank: Rank) -> None:
    tensors = to_chief(own, rank)
    if not place.is_chief:
        list(tensors)
        return
    with new_checkpoint(folder, step) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(HEADER, json.dumps({"format": FORMAT, **header}))
        for name, tensor in tensors:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, tensor.numpy(), allow_pickle=False)


def load_checkpoint(
    folder: Path, wanted: Callable[[str], bool], rank: Rank
) -> tuple[dict[str, Any], Named] | None:
    """The newest one that is whole, which the chief settles for all."""
    step = newest_whole(folder) if place.is_chief else 0
    if not (step := int(rank.sum_over_job(step)[0])):
        return None
    with np.load(checkpoint_file(folder, step)) as stored:
        own = {name: torch.from_numpy(stored[name]) for name in stored if name != HEADER and wanted(name)}
        return json.loads(stored[HEADER]), own
