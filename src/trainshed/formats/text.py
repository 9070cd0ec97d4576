"""Users' text files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from trainshed.errors import InputError

SURROGATE = re.compile("[\ud800-\udfff]")


def read_text(path: Path, name: str) -> str:
    with open_text(path, name) as file:
        return file.read()


@contextmanager
def open_text(path: Path, name: str) -> Iterator[TextIO]:
    """Without a byte-order mark, and with plain line ends. All of it is checked before any is read."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            # UTF-16 with no byte-order mark decodes, to text that is half NULs.
            if (not line.isascii() and SURROGATE.search(line)) or (number == 1 and "\0" in line[:4]):
                raise InputError(
                    f"{name} is not UTF-8 text (line {number:,}). "
                    "Save it as UTF-8; Excel calls that CSV UTF-8."
                )
        file.seek(0)
        yield file


def as_unicode(name: str) -> str:
    """A file's name need not be Unicode, but a message and a stored record must be."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")
