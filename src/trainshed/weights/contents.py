"""Describes weights in any format: their arrays, the devices that held them, and their damage."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import ml_dtypes  # noqa: F401 - it teaches NumPy the names of bfloat16 and the 8-bit floats
import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from trainshed.errors import InputError, list_some

Axes = str | tuple[str, ...] | None  # The mesh's axes over which one dimension is split.
Keys = tuple[str, ...]
Reader = Callable[[], NDArray[Any]]
Schema = TypeVar("Schema")

LFS_POINTER = b"version https://git-lfs"
# JAX has written cuda:0, gpu:0, cuda(id=0), cpu:0, TFRT_CPU_0 and TPU_0(process=0,(0,0,0,0)).
DEVICE = re.compile(r"(?:tfrt_)?(cpu|cuda|gpu|tpu)(?:[:_]|\(id=)(\d{1,9})", re.IGNORECASE)
TPU_FILES = ("accel[0-9]*", "vfio/[0-9]*")


@dataclass(frozen=True)
class Device:
    name: str  # As JAX spells it, such as cuda:0.

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Mesh:
    """A grid of devices, and how an array is split over it."""

    shape: tuple[int, ...]
    axis_names: tuple[str, ...]
    partition_spec: tuple[Axes, ...]
    device_ids: tuple[int, ...] | None  # Orbax does not record their platform.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> str:
        sides = (f"{name}={side}" for name, side in zip(self.axis_names, self.shape, strict=True))
        return f"mesh({', '.join(sides)})"

    def __str__(self) -> str:
        if not any(self.partition_spec):
            return f"{self.layout} replicated"
        parts = (f"({', '.join(axes)})" if isinstance(axes, tuple) else axes for axes in self.partition_spec)
        return f"{self.layout} P({', '.join(map(str, parts))})"


Placement = Device | Mesh


@dataclass(frozen=True)
class Array:
    """What is known of one array without reading its values."""

    keys: Keys  # Its path in the tree. A key may hold dots itself.
    shape: tuple[int, ...] | None = None
    dtype: str | None = None  # As NumPy names it.
    placement: Placement | None = None

    @property
    def size(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Weights:
    """An opened file or folder of weights. Values are read one array at a time."""

    path: Path  # What was opened: of a folder of steps, that is the latest step.
    format: str
    arrays: dict[str, Array]
    readers: dict[str, Reader] | None = None
    others: dict[Keys, str] = field(default_factory=dict)  # The leaves that are no arrays, described.
    notes: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # Of safetensors. They may be links out of `path`.
    metadata: dict[str, str] = field(default_factory=dict)  # Of safetensors.

    @property
    def has_data(self) -> bool:
        return self.readers is not None

    def read(self, name: str) -> NDArray[Any]:
        if self.readers is None:
            raise self.no_data_error()
        return self.readers[name]()

    def no_data_error(self) -> InputError:
        return InputError(
            f"{self.path} holds the arrays' names and devices, and none of their values. "
            "Give the folder of the whole checkpoint."
        )


def damaged(path: Path, cause: str) -> InputError:
    """Return the error for damaged weights. A clone without Git LFS fails in many ways, with one remedy."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    if pointer := next(filter(_is_lfs_pointer, files), None):
        return InputError(f"{pointer} is a Git LFS pointer, and not the file itself. Run `git lfs pull`.")
    return InputError(f"{path} is damaged or incomplete: {cause.rstrip('.')}. Copy or save it again.")


def read_as(schema: type[Schema], path: Path) -> Schema:
    """Read a JSON file, and check it against a type."""
    try:
        return TypeAdapter(schema).validate_json(path.read_text("utf-8-sig"))
    except ValidationError as error:
        raise damaged(path, first_fault(error)) from None
    except UnicodeDecodeError:
        raise damaged(path, "it is not UTF-8 text") from None


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return " at ".join(filter(None, [fault["msg"], ".".join(map(str, fault["loc"]))]))


def describe_devices(placements: list[Placement], gpus: int) -> list[str]:
    """Say, in sentences, which of the devices that held the arrays this machine has or lacks."""
    devices = list(dict.fromkeys(each.name for each in placements if isinstance(each, Device)))
    meshes = dict.fromkeys(each for each in placements if isinstance(each, Mesh))
    here, lacking, unknown = (
        list_some((name for name in devices if _is_here(name, gpus) is answer), 8)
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


def _is_lfs_pointer(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(LFS_POINTER)


def _is_here(name: str, gpus: int) -> bool | None:
    """Return whether this machine has a device, or None if only JAX can tell."""
    found = DEVICE.match(name)
    if found is None:
        return None
    if found[1].lower() == "tpu":
        return None if _may_have_tpus() else False
    # Unless a flag tells it otherwise, JAX counts all cores as one device.
    return int(found[2]) < (1 if found[1].lower() == "cpu" else gpus)


def _describe_mesh(mesh: Mesh, gpus: int) -> list[str]:
    ids = f" (ids {list_some(map(str, mesh.device_ids), 8)})" if mesh.device_ids else ""
    needed = max(mesh.device_ids or (mesh.size - 1,)) + 1
    is_lacking = needed > max(gpus, 1) and not _may_have_tpus()
    verdict = f", so it lacks devices of {mesh.layout}" if is_lacking else ""
    return [
        f"{mesh.layout} spans {mesh.size:,} device(s){ids}, of a kind that is not recorded.",
        f"This machine has {gpus} NVIDIA GPU(s) and one CPU device{verdict}.",
    ]


def _may_have_tpus() -> bool:
    return any(any(Path("/dev").glob(pattern)) for pattern in TPU_FILES)
