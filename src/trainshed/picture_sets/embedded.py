"""The image files that a table embeds, as Parquet does on the Hugging Face Hub."""

import os
import posixpath
import tempfile
import weakref
from typing import IO, Any

from trainshed.formats.labels import file_in
from trainshed.formats.limits import Limits, check_room
from trainshed.store.digests import bytes_digest
from trainshed.store.home import cache_folder


class Embedded:
    """Keeps them in one file with no name, since they are read in another order and may not fit in memory."""

    def __init__(self, limits: Limits) -> None:
        self.digests: dict[str, str] = {}
        self._places: dict[str, tuple[int, int]] = {}
        self._limits = limits
        self._file: IO[bytes] | None = None

    def add(self, table: str, cell: Any, row: int, column: str) -> str:
        """Return the image's name, which has the name that its file had, for `data.group_by`."""
        own = posixpath.basename(str(cell.get("path") or "")) if isinstance(cell, dict) else ""
        name, content = f"{table}#{row}:{own or column}", file_in(cell) or b""
        if (digest := bytes_digest(content)) != self.digests.get(name, digest):
            name = f"{name}:{column}"  # An image and its mask may have had one name.
        if self._file is None:
            cache_folder().mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115 - it lives as long as we do
            weakref.finalize(self, self._file.close)
        if name not in self.digests:
            self._limits.check_count(table, len(self.digests) + 1, "images")
            self._limits.check_unpacked(table, self._file.tell() + len(content))
            check_room(table, len(content), cache_folder())
            self.digests[name], self._places[name] = digest, (len(content), self._file.tell())
            self._file.write(content)
            self._file.flush()
        return name

    def __getitem__(self, name: str) -> bytes:
        assert self._file is not None
        return os.pread(self._file.fileno(), *self._places[name])
