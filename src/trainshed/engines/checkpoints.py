"""A job's checkpoints: one atomic file each, the two newest kept."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from trainshed.engines.position import Position
from trainshed.events import Note, emit
from trainshed.store.atomic import replacing

FORMAT = 1
KEPT = 2
DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, ValueError, FileNotFoundError)

Arrays = list[NDArray[Any]]


@dataclass
class Checkpoint:
    position: Position
    variables: Arrays  # The model's, its random state included, and the optimizer's.
    best_weights: Arrays


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    arrays = [*checkpoint.variables, *checkpoint.best_weights]
    header = {
        "format": FORMAT,
        "variables": len(checkpoint.variables),
        "position": asdict(checkpoint.position),
    }
    with new_checkpoint(folder, checkpoint.position.step) as file:
        np.savez(file, *arrays, header=json.dumps(header), allow_pickle=False)


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest one that is whole. A zip's own checksums tell."""
    for path in newest_first(folder):
        try:
            with path.open("rb") as file, np.load(file) as stored:
                header = json.loads(stored["header"].item())
                arrays = [stored[f"arr_{index}"] for index in range(len(stored) - 1)]
        except DAMAGE:
            pass_over(path)
            continue
        count = header["variables"]
        return Checkpoint(Position(**header["position"]), arrays[:count], arrays[count:])
    return None


@contextmanager
def new_checkpoint(folder: Path, step: int) -> Iterator[BinaryIO]:
    with replacing(folder / f"step-{step:012d}.npz") as file:
        yield file
    for old in newest_first(folder)[KEPT:]:
        old.unlink()


def pass_over(damaged: Path) -> None:
    emit(Note(f"checkpoint {damaged.name} is damaged and is passed over"))
    damaged.unlink(missing_ok=True)  # Another worker of the job may have been here first.


def newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.npz"), reverse=True)
