"""Unpacks a tar archive, compressed or not, in one pass and in bounded memory."""

import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from trainshed.formats.unpacking import Destination

LONGEST_HEADER = 2**24
HEADERS = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE, b"X")


class _Member(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            # tarfile takes a cut or damaged header for the end, and would give a part of the files.
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(str(error)) from None

    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses. It would read a header of any declared length into memory."""
        if self.type in HEADERS and not 0 <= self.size <= LONGEST_HEADER:
            raise tarfile.ReadError(f"a header of {self.size:,} bytes")
        return super()._proc_member(tar)  # type: ignore[misc]


def is_tar(packed: BinaryIO) -> bool:
    try:
        packed.seek(0)
        with tarfile.open(fileobj=packed, tarinfo=_Member):
            return True
    except (tarfile.TarError, EOFError, ValueError):
        return False


def unpack_tar(packed: BinaryIO, into: Destination) -> Iterator[None]:
    """Yields after each member."""
    packed.seek(0)
    with tarfile.open(fileobj=packed, tarinfo=_Member) as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # It would keep every one.
            if member.size < 0:
                raise tarfile.ReadError("a negative size")
            if member.isdir():
                into.add_folder(member.name)
            elif member.issym():
                into.add_link(member.name, member.linkname)
            elif member.islnk():
                into.add_hard_link(member.name, member.linkname)
            elif content := tar.extractfile(member):
                into.add_file(member.name, member.size, content)  # A sparse file's size includes its holes.
            else:
                into.pass_over()  # A device or a pipe.
            yield
        # tarfile stops at the last member, short of the checksum that ends a compressed stream.
        size = into.size
        while tar.fileobj and (rest := tar.fileobj.read(2**20)):
            into.limits.check_unpacked(into.archive, (size := size + len(rest)) - tarfile.RECORDSIZE)
