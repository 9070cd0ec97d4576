"""What a file is by its first bytes, so that a refusal can name it."""

from pathlib import Path

PARQUET, GZIP, BZIP2, XZ, ZSTD = "a Parquet file", "a gzip file", "a bzip2 file", "an xz file", "a zstd file"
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
    "an SQLite database": (b"SQLite format 3\0",),
    "a pickle": (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
    "a Microsoft Office file": (b"\xd0\xcf\x11\xe0",),
    "a PDF document": (b"%PDF-",),
    "an image": (b"\x89PNG", b"\xff\xd8\xff"),
    "a web page": (b"<!DOCTYPE html", b"<!doctype html", b"<html"),
    "a Git LFS pointer, which `git lfs pull` replaces with the data": (b"version https://git-lfs",),
}


def kind_of(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(32)
    return next((kind for kind, signatures in SIGNATURES.items() if start.startswith(signatures)), None)
