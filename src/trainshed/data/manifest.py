"""The manifest: one row for each example of a data set. `prepare` writes it, and a version keeps it."""

import gzip
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.cache.digests import digest_of
from trainshed.records import Split

FORMAT = 1
MANIFEST = "manifest.json.gz"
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
        stored = json.loads(gzip.decompress(file.read_bytes()))
        return cls([Row(*row) for row in stored["rows"]], stored["classes"], stored.get("profile", {}))

    def write(self, file: Path) -> Path:
        stored = {"format": FORMAT, "classes": self.classes, "columns": Row._fields, "rows": self.rows}
        stored |= {"profile": self.profile} if self.profile else {}
        file.write_bytes(gzip.compress(json.dumps(stored).encode(), compresslevel=1, mtime=0))
        return file

    def used_in(self, *splits: Split) -> list[Row]:
        """Return the rows of these splits that are trained or scored on, in the prepared data's order."""
        return [row for row in self.rows if row.split in splits and not row.copy_of]

    def without_names(self) -> "Manifest":
        return replace(self, rows=[row._replace(name="", group="") for row in self.rows])


def rows_digest(rows: Iterable[Row]) -> str:
    """Return a digest of what the rows hold. Their names and their order do not count."""
    return digest_of(sorted((row.digest, row.target, row.split, bool(row.copy_of)) for row in rows))
