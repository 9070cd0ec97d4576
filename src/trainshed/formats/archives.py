"""Unpacks zip and tar archives, told by their content and not by their name."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from gzip import BadGzipFile
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO

from trainshed.errors import InputError
from trainshed.events import Progress, emit

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
# zipfile raises RuntimeError for a password or an unknown compression.
DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    BadGzipFile,
    EOFError,
    RuntimeError,
)


def is_archive(path: Path) -> bool:
    if path.suffix.lower() == ".npz":  # A zip inside, but one file to its reader.
        return False
    # The name counts too, so that a damaged archive is reported as one.
    return path.name.lower().endswith(SUFFIXES) or zipfile.is_zipfile(path) or tarfile.is_tarfile(path)


def unpack(archive: Path, folder: Path) -> None:
    """Write the archive's files under `folder`, as plain files: no link or device is ever made."""
    size = archive.stat().st_size
    try:
        with archive.open("rb") as packed:
            for name, content in _members(packed):
                relative = PurePosixPath(name.replace("\\", "/"))  # Some Windows tools write backslashes.
                if relative.is_absolute() or ".." in relative.parts:
                    raise InputError(f"{archive.name} holds {name}, which points outside the archive.")
                target = folder / relative
                target.parent.mkdir(parents=True, exist_ok=True)
                with content, target.open("wb") as file:
                    shutil.copyfileobj(content, file)
                emit(Progress(f"unpacking {archive.name}", packed.tell(), size))
    except DAMAGE as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise InputError(f"{archive.name} is cut short, damaged or not an archive ({cause}).") from error


def _members(packed: BinaryIO) -> Iterator[tuple[str, IO[bytes]]]:
    # A tar that holds a zip near its end looks like a zip too, so tar is asked first.
    if not tarfile.is_tarfile(packed) and zipfile.is_zipfile(packed):
        with zipfile.ZipFile(packed) as zipped:
            for item in zipped.infolist():
                if not item.filename.endswith(("/", "\\")):
                    yield item.filename, zipped.open(item)
        return
    packed.seek(0)
    with tarfile.open(fileobj=packed) as tar:
        for member in tar:
            try:
                content = tar.extractfile(member)
            except KeyError:
                raise InputError(
                    f"The archive holds {member.name} as a link to {member.linkname}, which it does not "
                    "hold. Pack it again with `tar --dereference`."
                ) from None
            if content:
                yield member.name, content
        # tarfile stops at the last member, short of the checksum that ends a compressed stream.
        while tar.fileobj and tar.fileobj.read(2**20):
            pass
