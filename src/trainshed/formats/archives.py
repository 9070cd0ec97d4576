"""Unpacks zip and tar archives, told by their content and not by their name."""

import errno
import lzma
import tarfile
import zipfile
import zlib
from gzip import BadGzipFile
from pathlib import Path

from trainshed.errors import InputError
from trainshed.events import Progress, emit
from trainshed.formats.limits import Limits
from trainshed.formats.rows import WORKBOOKS
from trainshed.formats.tars import is_tar, unpack_tar
from trainshed.formats.unpacking import Destination
from trainshed.formats.zips import unpack_zip

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
NOT_READ = {b"Rar!\x1a\x07": "RAR", b"7z\xbc\xaf\x27\x1c": "7z"}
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


def is_the_disks_fault(error: Exception) -> bool:
    """And not the file's: bzip2's error has no number, and a damaged offset is an invalid argument."""
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)


def is_archive(path: Path) -> bool:
    if path.suffix.lower() in (".npz", *WORKBOOKS):  # A zip inside, but one file to its reader.
        return False
    with path.open("rb") as file:
        # The name and the first bytes count too, so that a damaged archive is reported as one.
        return (
            path.name.lower().endswith(SUFFIXES)
            or file.read(6).startswith((b"PK\x03\x04", *NOT_READ))
            or zipfile.is_zipfile(file)
            or is_tar(file)
        )


def unpack(archive: Path, folder: Path, limits: Limits) -> None:
    """Write the archive's files under `folder`, as plain files: no link or device is ever made."""
    size, into = archive.stat().st_size, Destination(folder, archive.name, limits)
    try:
        with archive.open("rb") as packed:
            if kind := NOT_READ.get(packed.read(6)):
                raise InputError(f"{archive.name} is a {kind} archive. Unpack it, and give the folder.")
            # A tar that holds a zip near its end looks like a zip too, so tar is asked first.
            is_zip = not is_tar(packed) and zipfile.is_zipfile(packed)
            for _ in (unpack_zip if is_zip else unpack_tar)(packed, into):
                emit(Progress(f"unpacking {archive.name}", packed.tell(), size))
        into.copy_what_is_linked()
    except (*DAMAGE, ValueError, OverflowError, OSError) as error:
        if is_the_disks_fault(error):
            raise
        cause = str(error).partition("\n")[0].rstrip(":") or "it ends early"
        raise InputError(f"{archive.name} is cut short, damaged or not an archive ({cause}).") from error
