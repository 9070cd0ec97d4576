"""Recognises a file by its first bytes, and reads users' text files, compressed or not."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TextIO

from trainshed.data.formats.limits import DEFAULT_LIMITS, Limits
from trainshed.errors import InputError, list_some

PARQUET, GZIP, BZIP2, XZ, ZSTD = "a Parquet file", "a gzip file", "a bzip2 file", "an xz file", "a zstd file"
SQLITE = "an SQLite database"
SIGNATURES = {
    PARQUET: (b"PAR1",),
    GZIP: (b"\x1f\x8b",),
    BZIP2: (b"BZh",),
    XZ: (b"\xfd7zXZ",),
    ZSTD: (b"\x28\xb5\x2f\xfd",),
    "a zip archive": (b"PK\x03\x04",),
    "an HDF5 file": (b"\x89HDF",),
    "a NumPy array": (b"\x93NUMPY",),
    "an Arrow file": (b"ARROW1\0", b"\xff\xff\xff\xff"),
    "a ROOT file": (b"root\0",),
    SQLITE: (b"SQLite format 3\0",),
    "a pickle": (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
    "a Microsoft Office file": (b"\xd0\xcf\x11\xe0",),
    "a PDF document": (b"%PDF-",),
    "an image": (b"\x89PNG", b"\xff\xd8\xff"),
    "a web page": (b"<!DOCTYPE html", b"<!doctype html", b"<html"),
    "a Git LFS pointer, which `git lfs pull` replaces with the data": (b"version https://git-lfs",),
}

SURROGATE = re.compile("[\ud800-\udfff]")
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def _open_zstd(path: Path) -> Any:
    import pyarrow  # Slow to import, and few files need it.

    return pyarrow.input_stream(path, "zstd")


OPENERS: dict[str | None, Callable[[Path], Any]] = {
    None: lambda path: path.open("rb"),
    GZIP: gzip.open,
    BZIP2: bz2.open,
    XZ: lzma.open,
    ZSTD: _open_zstd,
}


def kind_of(path: Path) -> str | None:
    """Return what a file is by its first bytes, as in "a gzip file", or None."""
    with path.open("rb") as file:
        start = file.read(32)
    return next((kind for kind, signatures in SIGNATURES.items() if start.startswith(signatures)), None)


def read_text(path: Path, name: str) -> str:
    check_text(path, name)
    with open_text(path) as file:
        return file.read()


def open_text(path: Path) -> TextIO:
    """Open a file that `check_text` has passed, without a byte-order mark and with plain line ends."""
    return io.TextIOWrapper(OPENERS[kind_of(path)](path), "utf-8-sig", "surrogateescape")


def check_text(path: Path, name: str, limits: Limits = DEFAULT_LIMITS) -> None:
    """Refuse a file unless all of it is UTF-8 text, so that nothing is done with a part of it."""
    if (kind := kind_of(path)) not in OPENERS:
        raise InputError(f"{name} is {kind}. It should be text, such as CSV or JSON.")
    lines = size = 0
    try:
        with open_text(path) as file:
            while text := file.read(2**16):
                wrong = None if text.isascii() else SURROGATE.search(text)
                # UTF-16 with no byte-order mark decodes, to text that is half NULs.
                if wrong or (not size and "\0" in text[:4]):
                    line = lines + text.count("\n", 0, wrong.start() if wrong else 0) + 1
                    raise InputError(
                        f"{name} is not UTF-8 text (line {line:,}). "
                        "Save it as UTF-8; Excel calls that CSV UTF-8."
                    )
                lines, size = lines + text.count("\n"), size + len(text)
                limits.check_unpacked(name, size)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if not kind or getattr(error, "errno", None):
            raise
        raise InputError(f"{name} is {kind} that is cut short or damaged ({error}).") from None


def some_files(names: Iterable[str], max_listed: int = 3) -> str:
    """List the first few names of files, for a message."""
    return as_unicode(list_some(names, max_listed))


def as_unicode(name: str) -> str:
    """Escape the bytes of a file's name that are not UTF-8, since messages and records must be."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")
