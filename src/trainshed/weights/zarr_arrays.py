"""Reads the arrays of one Orbax item through tensorstore: zarr 2 or 3, in OCDBT or in a folder each."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts
from numpy.typing import NDArray

from trainshed.weights.contents import damaged


class ZarrArrays:
    def __init__(self, folder: Path, zarr3: bool, ocdbt: bool, stores_zeros: bool) -> None:
        """Open the store. Without `stores_zeros`, the writer may have left out chunks of zeros."""
        self.folder, self._zarr3, self._stores_zeros = folder, zarr3, stores_zeros
        self.with_gaps: list[str] = []
        # With no cache, OCDBT's index is decoded again for each chunk.
        self._context = ts.Context({"cache_pool": {"total_bytes_limit": 10**8}})
        files = {"driver": "file", "path": f"{folder.resolve()}/"}
        with self._reading("its index"):
            self._store = ts.KvStore.open(
                {"driver": "ocdbt", "base": files} if ocdbt else files, context=self._context
            ).result()
            if ocdbt:
                self._check_data_files(ts.KvStore.open(files).result())

    def __contains__(self, name: str) -> bool:
        with self._reading(name):
            header = posixpath.join(name, "zarr.json" if self._zarr3 else ".zarray")
            return self._store.read(header).result().state == "value"

    def describe(self, name: str) -> tuple[tuple[int, ...], str]:
        """Return an array's shape and type, having checked that its chunks are there."""
        if name not in self:
            raise damaged(self.folder, f"{name} is missing")
        with self._reading(name):
            array = self._open(name)
            if not array.storage_statistics(query_fully_stored=True).result().fully_stored:
                if self._needs_every_chunk(array):
                    raise damaged(self.folder, f"{name} lacks some or all of its chunks")
                self.with_gaps.append(name)
        return tuple(array.shape), array.dtype.numpy_dtype.name

    def read(self, name: str) -> NDArray[Any]:
        with self._reading(name):
            return np.asarray(self._open(name).read().result())

    def _needs_every_chunk(self, array: ts.TensorStore) -> bool:
        return self._stores_zeros or array.fill_value is None

    def _open(self, name: str) -> ts.TensorStore:
        spec: dict[str, Any] = {
            "driver": "zarr3" if self._zarr3 else "zarr",
            "fill_missing_data_reads": name in self.with_gaps,
            "cache_pool": {},  # Chunks are read once.
        }
        return ts.open(spec, kvstore=self._store / posixpath.join(name, ""), open=True, read=True).result()

    def _check_data_files(self, files: ts.KvStore) -> None:
        """Refuse a missing or cut data file. The index says where each chunk lies, so none is read."""
        ends: dict[str, int] = {}
        nodes = [ts.ocdbt.dump(files).result()["versions"][-1]["root"].get("location")]
        while nodes and (node := nodes.pop()):
            for entry in ts.ocdbt.dump(files, node).result()["entries"]:
                if "location" in entry:
                    nodes.append(entry["location"])
                elif "indirect_value" in entry:
                    _, base, file, offset, length = entry["indirect_value"].split(":")
                    ends[base + file] = max(ends.get(base + file, 0), int(offset) + int(length))
        for name, end in ends.items():
            if not (self.folder / name).is_file():
                raise damaged(self.folder, f"the data file {name} is missing")
            if (size := (self.folder / name).stat().st_size) < end:
                raise damaged(self.folder, f"the data file {name} has {size:,} of its {end:,} bytes")

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            # tensorstore appends the whole spec and the lines of its own source.
            gist = re.split(r" \[[a-z_ ]+(?:\[\d+\])?='", str(error))[0]
            gist = re.sub(r'^[A-Z_]+: | in OCDBT database at local file "[^"]*"', "", gist)
            gist = gist.replace(f"{self.folder.resolve()}/", "")
            raise damaged(self.folder, f"{what} cannot be read ({gist})") from None
