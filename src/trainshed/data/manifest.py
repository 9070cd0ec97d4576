"""The manifest: one row for each example of a data set. `prepare` writes it, and a version keeps it."""

import gzip
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.cache.digests import digest_of_items
from trainshed.records import SPLITS, Split

FORMAT = 1
MANIFEST = "manifest.json.gz"
ROWS_PER_LINE = 1000
SHARED = {split: split for split in SPLITS}
TWIN = "+"  # After this, a digest tells apart the rows of a table that are equal by chance.


class Row(NamedTuple):
    """One example."""

    digest: str  # Of the example's content, without its target.
    name: str
    target: str | None  # A class, or else a digest of the right answer. None where it was not recorded.
    group: str  # Shared by examples that are right or wrong together.
    split: Split
    copy_of: str = ""  # The digest of a copy in another split, which keeps this example out of every score.


@dataclass(frozen=True)
class Manifest:
    rows: list[Row]
    classes: list[str]  # Empty where the targets are not classes.
    profile: dict[str, Any] = field(default_factory=dict)  # Of a table, by column. See profiles.py.

    @classmethod
    def read(cls, file: Path) -> "Manifest":
        with gzip.open(file, "rt") as lines:
            head = json.loads(next(lines).replace("[\n", "[]}"))
        return cls(list(read_rows(file)), head["classes"], head.get("profile", {}))

    def write(self, file: Path, with_names: bool = True) -> Path:
        """Write one JSON object, with its rows in lines that can be read one at a time."""
        head = {"format": FORMAT, "classes": self.classes, "profile": self.profile, "columns": Row._fields}
        with file.open("wb") as raw, gzip.GzipFile("", "wb", 1, raw, mtime=0) as out:
            out.write(f'{json.dumps(head)[:-1]}, "rows": [\n'.encode())
            for start in range(0, len(self.rows), ROWS_PER_LINE):
                rows = self.rows[start : start + ROWS_PER_LINE]
                rows = rows if with_names else [row._replace(name="", group="") for row in rows]
                out.write(f"{',' if start else ''}{json.dumps(rows)[1:-1]}\n".encode())
            out.write(b"]}")
        return file

    def used_in(self, *splits: Split) -> list[Row]:
        """Return the rows of these splits that are trained or scored on, in the prepared data's order."""
        return [row for row in self.rows if row.split in splits and not row.copy_of]


def read_rows(file: Path) -> Iterator[Row]:
    """Yield a manifest's rows. They share their equal strings, since a table may have millions."""
    with gzip.open(file, "rt") as lines:
        for number, line in enumerate(lines):
            if number:
                rows = json.loads(f"[{line.lstrip(',')}]") if line.endswith("\n") else []
            else:
                rows = json.loads(line.replace("[\n", "[]}"))["rows"]
            for digest, name, target, group, split, copy_of in rows:
                digest, group = sys.intern(digest), sys.intern(group)
                yield Row(digest, name, target and sys.intern(target), group, SHARED[split], copy_of)


def rows_used_in(file: Path, split: Split) -> Iterator[Row]:
    """Like `Manifest.used_in`, without holding the other rows."""
    return (row for row in read_rows(file) if row.split == split and not row.copy_of)


def rows_digest(rows: Iterable[Row]) -> str:
    """Return a digest of what the rows hold. Their names and their order do not count."""
    return digest_of_items(sorted((row.digest, row.target, row.split, bool(row.copy_of)) for row in rows))
