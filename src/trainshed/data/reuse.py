"""Files of rows, one an example, from which a later run takes the rows that it would only make again.

Beside each file lies a list: who made the rows, then each row's key and checksum. Both only grow,
so what a killed run has written can be used too.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from trainshed.cache.digests import digest_of
from trainshed.cache.entries import link_output
from trainshed.cache.locks import leasing

FORMAT = 2
LIST_SUFFIX = ".rows"
MIN_LINKED_BYTES = 32 * 2**20  # Smaller files are copied, and so merged: else each night would add one.

Place = tuple[str, int]  # The name of a file of rows, and a row's number in it.


def list_file(file: Path) -> Path:
    """Return the path of the list that lies beside a file of rows."""
    return file.with_name(file.name + LIST_SUFFIX)


class RowCache:
    """Writes rows and finds earlier ones, which serve if `depends_on` and their keys are equal."""

    def __init__(self, depends_on: Mapping[str, Any], row_bytes: int) -> None:
        self.heading = f"{FORMAT} {digest_of([depends_on, row_bytes])}\n".encode()
        self.row_bytes = row_bytes

    @contextmanager
    def writing(self, file: Path) -> Iterator[Callable[[str, bytes], None]]:
        """Yield a function that appends a row to `file` under a key."""
        with file.open("wb") as rows, list_file(file).open("wb") as listed:
            listed.write(self.heading)

            def write(key: str, row: bytes) -> None:
                rows.write(row)
                listed.write(b"%s %s\n" % (key.encode(), self._checksum(key, row)))

            yield write

    @contextmanager
    def reusing(
        self, earlier: Sequence[Path], keys: Iterable[str]
    ) -> Iterator[Callable[[str], bytes | None]]:
        """Yield a look-up of `keys` in the cache's folders `earlier`. A damaged row counts as absent."""
        wanted = set(keys)
        places: dict[str, tuple[int, int, bytes]] = {}

        def find(key: str) -> bytes | None:
            if key not in places:
                return None
            descriptor, number, checksum = places[key]
            row = os.pread(descriptor, self.row_bytes, number * self.row_bytes)
            return row if self._checksum(key, row) == checksum else None

        with leasing() as lease, ExitStack() as stack:
            for listed in _newest_first(earlier):
                with suppress(FileNotFoundError):  # Any part of the cache may be deleted at any time.
                    if useful := self._places_in(listed, wanted):
                        # Only now: a lease counts as a use, and would keep every old result for ever.
                        lease(f"{listed.parent.parent.name}/{listed.parent.stem}")
                        descriptor = stack.enter_context(listed.with_suffix("").open("rb")).fileno()
                        places |= {key: (descriptor, *place) for key, place in useful.items()}
                        wanted -= useful.keys()
            yield find

    def link(self, earlier: Sequence[Path], keys: Iterable[str], out: Path) -> dict[str, Place]:
        """Hard-link the large earlier files that are mostly of use into `out`. Return their keys' places."""
        wanted, places = set(keys), dict[str, Place]()
        for listed in _newest_first(earlier):
            with suppress(FileNotFoundError):
                rows, link = listed.with_suffix(""), out / f"earlier-{len(places)}{listed.suffixes[0]}"
                size = rows.stat().st_size
                useful = self._places_in(listed, wanted) if size >= MIN_LINKED_BYTES else {}
                is_worth_it = useful and 2 * len(useful) * self.row_bytes >= size
                if is_worth_it and link_output(listed, list_file(link)) and link_output(rows, link):
                    places |= {key: (link.name, number) for key, (number, _) in useful.items()}
                    wanted -= useful.keys()
                else:
                    list_file(link).unlink(missing_ok=True)
        return places

    def _places_in(self, listed: Path, wanted: set[str]) -> dict[str, tuple[int, bytes]]:
        with listed.open("rb") as lines:
            if not wanted or lines.readline() != self.heading:
                return {}
            rows = (line.rstrip().partition(b" ") for line in lines)
            return {
                name: (number, checksum)
                for number, (key, _, checksum) in enumerate(rows)
                if (name := key.decode(errors="replace")) in wanted
            }

    def _checksum(self, key: str, row: bytes) -> bytes:
        """Return a fast checksum. It guards against damage only, and each reused row needs it twice."""
        return xxhash.xxh3_128_hexdigest(self.heading + key.encode() + row).encode()


def feature_cache(features_id: str, width: int) -> RowCache:
    """Return the cache of a frozen backbone's features."""
    return RowCache({"features": features_id}, width * np.dtype(np.float32).itemsize)


def _newest_first(folders: Sequence[Path]) -> list[Path]:
    """Return the lists in these folders, newest first, so that what `--refresh` has remade wins."""
    written: dict[Path, tuple[int, int]] = {}
    for folder in folders:
        with suppress(FileNotFoundError):
            used = folder.stat().st_mtime_ns  # Decides between the links to one file.
            written |= {
                listed: (listed.stat().st_mtime_ns, used) for listed in folder.glob(f"*{LIST_SUFFIX}")
            }
    return sorted(written, key=written.__getitem__, reverse=True)
