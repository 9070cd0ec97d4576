"""Unpacks a zip archive, once what it declares is within the limits."""

import os
import re
import stat
import struct
import zipfile
from collections.abc import Iterator
from typing import BinaryIO

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, emit
from trainshed.formats.limits import check_room
from trainshed.formats.unpacking import Destination

ENCRYPTED = 0x1
# zipfile expands all that it reads of the last two at once, and bzip2 can grow a millionfold.
READ_AT_ONCE = {
    zipfile.ZIP_STORED: 2**20,
    zipfile.ZIP_DEFLATED: 2**20,
    zipfile.ZIP_LZMA: 4096,
    zipfile.ZIP_BZIP2: 64,
}
LONGEST_END = 2**16 + 98  # The records that close a zip, and its comment.
LONGEST_LINK = 4096


def unpack_zip(packed: BinaryIO, into: Destination) -> Iterator[None]:
    """Yields after each member."""
    into.limits.check_count(into.archive, _declared_count(packed))  # Before zipfile lists them all in memory.
    with _open(packed, into.archive) as zipped:
        items = zipped.infolist()
        size = sum(item.file_size for item in items)
        into.limits.check_count(into.archive, len(items))
        into.limits.check_unpacked(into.archive, size)
        check_room(into.archive, size, into.folder)
        for item in items:
            name = item.filename
            if name.endswith(("/", "\\")):
                into.add_folder(name)
                continue
            _check_readable(item, into.archive)
            with zipped.open(item) as content:
                at_once = content.MIN_READ_SIZE = READ_AT_ONCE[item.compress_type]  # type: ignore[attr-defined]
                if stat.S_ISLNK(item.external_attr >> 16):
                    into.add_link(name, os.fsdecode(content.read(LONGEST_LINK)))
                else:
                    into.add_file(name, item.file_size, content, at_once)
            yield


def _declared_count(packed: BinaryIO) -> int:
    packed.seek(max(packed.seek(0, os.SEEK_END) - LONGEST_END, 0))
    # The count in a Zip64 record, which any zip of more than 65,535 files has.
    found = re.search(rb"PK\x06\x06.{28}(.{8}).{16}PK\x06\x07.{16}PK\x05\x06", packed.read(), re.DOTALL)
    return int(struct.unpack("<Q", found[1])[0]) if found else 0


def _open(packed: BinaryIO, archive: str) -> zipfile.ZipFile:
    """macOS and `zip` write UTF-8 without saying so. Windows writes its own code page, and not which."""
    try:
        return zipfile.ZipFile(packed, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        zipped = zipfile.ZipFile(packed, metadata_encoding="cp437")
    names = some_of(name for name in zipped.namelist() if not name.isascii())
    emit(
        Caution(
            f"The names in {archive} are not UTF-8, and are read as an English Windows writes them: "
            f"{names}. If they look wrong, unpack it yourself and give the folder."
        )
    )
    return zipped


def _check_readable(item: zipfile.ZipInfo, archive: str) -> None:
    if item.flag_bits & ENCRYPTED:
        raise InputError(f"{archive} needs a password. Unpack it yourself, and give the folder.")
    if item.compress_type not in READ_AT_ONCE:
        method = "Deflate64" if item.compress_type == 9 else f"method {item.compress_type}"
        raise InputError(
            f"{archive} is compressed with {method}, which is not read. "
            "Unpack it yourself, and give the folder."
        )
