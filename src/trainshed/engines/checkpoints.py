"""A job's training state and checkpoints. Each is one file, written atomically; the newest two are kept."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from trainshed.cache.atomic import atomic_write
from trainshed.events import Note, emit

FORMAT = 1
TORCH_HEADER = "header.json"
MAX_CHECKPOINTS = 2
TIMING_SUFFIXES = ("_seconds", "_per_second", "_idle_share")  # These metrics differ between equal runs.
READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)

Arrays = list[NDArray[Any]]


@dataclass
class TrainingState:
    """How far training has come, and the metrics so far."""

    step: int = 0
    sums: dict[str, float] = field(default_factory=dict)  # Each metric's sum over the epoch so far.
    seconds: float = 0  # Spent on the epoch so far.
    history: list[dict[str, float]] = field(default_factory=list)  # The metrics of each finished epoch.
    step_losses: list[list[float]] = field(default_factory=list)  # Step and loss, where epochs are long.

    @property
    def epoch(self) -> int:
        return len(self.history)

    @property
    def best_epoch(self) -> int:
        """The first epoch, counted from 1, with the lowest validation loss; else the latest."""
        losses = [metrics["val_loss"] for metrics in self.history if "val_loss" in metrics]
        return losses.index(min(losses)) + 1 if losses else self.epoch

    @property
    def curves(self) -> dict[str, list[float]]:
        """Each metric's value by epoch, without the timings."""
        first = self.history[0] if self.history else {}
        names = [name for name in first if not name.endswith(TIMING_SUFFIXES)]
        return {name: [metrics[name] for metrics in self.history] for name in names}

    def should_stop_early(self, patience: int | None) -> bool:
        return patience is not None and self.epoch - self.best_epoch >= patience


@dataclass
class Checkpoint:
    """What the Keras loop saves. The PyTorch loop writes its own contents through `new_checkpoint`."""

    state: TrainingState
    variables: Arrays  # The model's, its random state included, and the optimizer's.
    best_weights: Arrays


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    arrays = [*checkpoint.variables, *checkpoint.best_weights]
    header = {
        "format": FORMAT,
        "variables": len(checkpoint.variables),
        "position": asdict(checkpoint.state),
    }
    with new_checkpoint(folder, checkpoint.state.step) as file:
        np.savez(file, *arrays, header=json.dumps(header), allow_pickle=False)


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """Return the newest intact checkpoint, or None."""
    if not (step := latest_intact_step(folder)):
        return None
    with np.load(checkpoint_file(folder, step)) as stored:
        header = json.loads(stored["header"].item())
        arrays = [stored[f"arr_{index}"] for index in range(len(stored) - 1)]
    count = header["variables"]
    return Checkpoint(TrainingState(**header["position"]), arrays[:count], arrays[count:])


def load_state(folder: Path) -> TrainingState | None:
    """Return how far either loop's newest intact checkpoint has come, or None."""
    if not (step := latest_intact_step(folder)):
        return None
    with np.load(checkpoint_file(folder, step)) as stored:
        header = stored["header"].item() if "header" in stored else stored[TORCH_HEADER]
    return TrainingState(**json.loads(header)["position"])


@contextmanager
def new_checkpoint(folder: Path, step: int) -> Iterator[BinaryIO]:
    """Open the checkpoint of `step` for an atomic write, and afterwards delete the old ones."""
    for half_written in folder.glob(".*.partial"):  # A killed run leaves one, as large as a checkpoint.
        half_written.unlink(missing_ok=True)
    with atomic_write(checkpoint_file(folder, step)) as file:
        yield file
    for old in _newest_first(folder)[MAX_CHECKPOINTS:]:
        old.unlink()


def checkpoint_file(folder: Path, step: int) -> Path:
    return folder / f"step-{step:012d}.npz"


def latest_intact_step(folder: Path) -> int:
    """Return the step of the newest intact checkpoint, or 0. Deletes the damaged ones that are newer."""
    for path in _newest_first(folder):
        if _is_intact(path):
            return int(path.stem.removeprefix("step-"))
        emit(Note(f"checkpoint {path.name} is damaged and is passed over"))
        path.unlink(missing_ok=True)  # Another worker of the job may have been here first.
    return 0


def _is_intact(path: Path) -> bool:
    """Test the zip's checksums. They do not cover its list of members, where a comment can swallow some."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            is_listed = members and not any(member.comment for member in members)
            return bool(is_listed) and archive.testzip() is None
    except READ_ERRORS:
        return False


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.npz"), reverse=True)
