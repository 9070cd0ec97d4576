"""Lists and reads the arrays of .npz, .npy and HDF5 files, in bounded memory and without ever unpickling."""

import functools
import io
import itertools
import math
import posixpath
import shutil
import tempfile
import tokenize
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from trainshed.data.formats.archives import DAMAGE_ERRORS, is_disk_error
from trainshed.data.formats.limits import Limits, check_room
from trainshed.data.formats.text import BZIP2, GZIP, XZ, ZSTD, kind_of
from trainshed.errors import InputError, list_some

SUFFIXES = (".npz", ".npy", ".h5", ".hdf5")
MAX_HEADER_BYTES = 2**16  # numpy would first read as many as the file says, and only then object.
SLAB_BYTES = 2**24  # Of an HDF5 array, copied at a time.
NO_TYPE = np.dtype("V")
HOW_TO_SAVE = "numpy.savez(FILE, X=..., y=...) writes a file that is read."


@dataclass(frozen=True, eq=False)
class Array:
    """What a file's header says of one array."""

    path: Path
    file: str  # Its name in messages.
    key: str  # As in train/X. Empty in an .npy file.
    load: Callable[["Array", Path, Limits], NDArray[Any]]
    shape: tuple[int, ...] = ()
    dtype: np.dtype[Any] = NO_TYPE
    fault: str = ""  # Why it cannot be read, which matters only if it is wanted.

    @property
    def name(self) -> str:
        return f"{self.key} in {self.file}" if self.key else self.file

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def check(self) -> None:
        if self.fault:
            raise InputError(f"{self.name} {self.fault}")

    def read(self, scratch: Path, limits: Limits) -> NDArray[Any]:
        """Map the array into memory: an .npy file where it lies, and any other from a copy in `scratch`."""
        self.check()
        limits.check_array(self.name, self.bytes)
        with _reading(self.name):
            return self.load(self, scratch, limits)


def holds_arrays(path: Path) -> bool:
    """Return whether a file has the suffix of an array file, or is HDF5 by its content."""
    return path.suffix.lower() in SUFFIXES or bool(h5py.is_hdf5(path))


def list_arrays(path: Path, name: str) -> list[Array]:
    """List a file's arrays from its headers alone. The format is recognised by the content."""
    with path.open("rb") as file, _reading(name):
        start = file.read(len(npy.MAGIC_PREFIX))
        file.seek(0)
        if start == npy.MAGIC_PREFIX:
            return [_with_header(Array(path, name, "", _load_npy), file)]
        if start.startswith(b"PK"):
            return list(_list_npz(path, name))
        if h5py.is_hdf5(path):
            return _list_hdf5(path, name)
    what = (
        describe_other_format(path) or f"cut short, damaged or not an .npz, .npy or HDF5 file. {HOW_TO_SAVE}"
    )
    raise InputError(f"{name} is {what}")


def describe_other_format(path: Path) -> str | None:
    """Say what a file that holds no arrays is, and what to do about it."""
    with path.open("rb") as file:
        start = file.read(512)
    is_text = len(start) > len(npy.MAGIC_PREFIX) and all(byte >= 32 or byte in b"\t\r\n" for byte in start)
    kind = kind_of(path) or ("text, such as CSV or JSON" if is_text else None)
    if kind in (GZIP, BZIP2, XZ, ZSTD):
        return f"{kind}. Decompress it first."
    return kind and f"{kind}. Only .npz, .npy and HDF5 are read; {HOW_TO_SAVE}"


def _list_npz(path: Path, name: str) -> Iterator[Array]:
    with zipfile.ZipFile(path) as zipped:
        if any(member.endswith(".pkl") for member in zipped.namelist()):
            raise InputError(
                f"{name} holds a pickle, as torch.save writes, which could run code. {HOW_TO_SAVE}"
            )
        for member in zipped.namelist():
            if member.endswith(".npy"):
                with zipped.open(member) as packed:
                    yield _with_header(Array(path, name, member.removesuffix(".npy"), _load_npz), packed)


def _with_header(array: Array, file: IO[bytes]) -> Array:
    shape, dtype, _ = _read_header(file)
    return replace(array, shape=shape, dtype=dtype, fault=_fault_of(dtype))


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """Return the shape, the type and the header's length."""
    start = io.BytesIO(file.read(MAX_HEADER_BYTES))
    read_header = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(start)
    return shape, dtype, start.tell()


def _fault_of(dtype: np.dtype[Any]) -> str:
    """Return why an array of this type cannot be read, or nothing if it can."""
    if dtype.names:
        return (
            f"is a compound table, with the fields {list_some(dtype.names, 5)}. "
            "Stack those that you need into a plain array, as numpy.stack([...], axis=-1) does."
        )
    if dtype.hasobject:
        return (
            "holds Python objects, and reading those could run code. "
            "Save it as a plain array: numbers padded to one length, or text with .astype(str)."
        )
    return ""


def _check_size(array: Array, file: IO[bytes], size: int, limits: Limits) -> None:
    held = size - _read_header(file)[2]
    limits.check_array(array.name, held)
    if array.bytes != held:
        raise ValueError(
            f"{array.dtype} in the shape {array.shape} is {array.bytes:,} bytes, and it has {held:,}"
        )


def _load_npy(array: Array, scratch: Path, limits: Limits) -> NDArray[Any]:
    with array.path.open("rb") as file:
        _check_size(array, file, array.path.stat().st_size, limits)
    return np.asarray(npy.open_memmap(array.path, "r"))


def _load_npz(array: Array, scratch: Path, limits: Limits) -> NDArray[Any]:
    with zipfile.ZipFile(array.path) as zipped, zipped.open(f"{array.key}.npy") as packed:
        # zipfile unpacks no more than the size that the archive declares.
        _check_size(array, packed, zipped.getinfo(f"{array.key}.npy").file_size, limits)
        packed.seek(0)
        with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
            shutil.copyfileobj(packed, copy)
    return np.asarray(npy.open_memmap(copy.name, "r"))


# A lock would fail on some network disks, and while a notebook still has the file open.
_open_hdf5 = functools.partial(h5py.File, mode="r", locking=False)


def _list_hdf5(path: Path, name: str) -> list[Array]:
    links: dict[str, Any] = {}
    arrays: dict[str, Array] = {}
    frames: tuple[str, ...] = ()
    with _open_hdf5(path) as file:
        file.visititems_links(links.__setitem__)  # It follows no link but a hard one.
        for key, link in links.items():
            array = Array(path, name, key, functools.partial(_load_hdf5, key))
            if isinstance(link, h5py.SoftLink) or key.startswith(frames):
                continue
            if isinstance(link, h5py.ExternalLink):
                fault = f"is an external link to {link.filename}, which is not followed. Give that file."
                arrays[key] = replace(array, fault=fault)
            elif isinstance(node := file[key], h5py.Dataset):
                arrays[key] = _with_dataset(array, node)
            elif "pandas_type" in node.attrs:
                frames += (f"{key}/",)
                fault = "is a table of a pandas HDFStore, and not padded arrays. Load it with pandas.read_hdf"
                arrays[key] = replace(array, fault=f"{fault} and reshape it; {HOW_TO_SAVE}")
    for key, link in links.items():
        if isinstance(link, h5py.SoftLink):  # Looked up here, since HDF5 would follow it out of the file.
            target = posixpath.normpath(posixpath.join("/", posixpath.dirname(key), link.path)).lstrip("/")
            if target in arrays:
                arrays[key] = replace(arrays[target], key=key)
    return list(arrays.values())


def _with_dataset(array: Array, dataset: Any) -> Array:
    """Return the array with an HDF5 dataset's shape and type, or with why it cannot be read."""
    if dataset.is_virtual or dataset.external:  # Before its shape, for which HDF5 may open those files.
        kind = "is a virtual dataset" if dataset.is_virtual else "has external storage"
        return replace(array, fault=f"{kind}, and data in other files is not read. Copy it into this one.")
    array = replace(array, shape=dataset.shape or (), dtype=dataset.dtype)
    if h5py.check_string_dtype(dataset.dtype):
        return replace(array, dtype=np.dtype(f"S{dataset.dtype.itemsize}"))
    if h5py.check_vlen_dtype(dataset.dtype):
        return replace(array, fault="has rows of different lengths. Pad them to one length.")
    settings = dataset.id.get_create_plist()
    for number, _, _, title in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            plugin = title.decode(errors="replace").partition(";")[0] or f"number {number}"
            fault = (
                f"is compressed with the HDF5 filter {plugin}, which h5py lacks. Save it with gzip or lzf."
            )
            return replace(array, fault=fault)
    return replace(array, fault=_fault_of(dataset.dtype))


def _load_hdf5(key: str, array: Array, scratch: Path, limits: Limits) -> NDArray[Any]:
    if not array.bytes:
        return np.empty(array.shape, array.dtype)
    with _open_hdf5(array.path) as file:
        dataset = file[key]
        chunk = dataset.chunks or (1,) * dataset.ndim
        limits.check_array(array.name, math.prod(chunk) * array.dtype.itemsize)  # It is unpacked whole.
        if dataset.dtype.hasobject:  # Text of any length, which numpy pads to the longest.
            texts = dataset[()]
            limits.check_array(array.name, texts.size * max(map(len, texts.flat)))
            return np.asarray(texts.astype("S"))
        check_room(array.name, array.bytes, scratch)
        with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as place:
            copy = np.memmap(place, array.dtype.str, "w+", shape=array.shape)
        for slab in _slabs(array, chunk):
            copy[slab] = dataset[slab]
    return np.asarray(copy)


def _slabs(array: Array, chunk: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Cover the array with pieces made of whole chunks, so that each chunk is unpacked once."""
    sides = list(chunk)
    for axis in reversed(range(len(sides))):
        fitting = max(1, SLAB_BYTES // (math.prod(sides) * array.dtype.itemsize))
        sides[axis] = min(sides[axis] * fitting, array.shape[axis])
    return itertools.product(
        *(
            [slice(start, start + side) for start in range(0, length, side)]
            for length, side in zip(array.shape, sides, strict=True)
        )
    )


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    # numpy parses a header as Python, and h5py raises KeyError for an object that it cannot open.
    except (
        *DAMAGE_ERRORS,
        ValueError,
        OverflowError,
        TypeError,
        KeyError,
        SyntaxError,
        tokenize.TokenError,
        OSError,
    ) as error:
        if is_disk_error(error):
            raise
        raise InputError(f"{name} is cut short or damaged ({error}).") from None
