"""Unpacks zip and tar archives, which are recognised by their content and not by their name."""

import errno
import lzma
import os
import re
import shutil
import stat
import struct
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from pathlib import Path
from typing import IO, Any, BinaryIO

from trainshed.data.formats.limits import Limits, check_room
from trainshed.data.formats.tables import WORKBOOKS
from trainshed.data.formats.text import as_unicode
from trainshed.errors import InputError, list_some
from trainshed.events import Progress, emit, warn

ABSOLUTE = re.compile(r"([A-Za-z]:)?[/\\]")
MAX_DEPTH = 100  # Of folders.
MAX_LINK_HOPS = 40  # From link to link, as on Linux.

MAX_HEADER_BYTES = 2**24
LONG_HEADERS = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE, b"X")

ENCRYPTED = 0x1
# With LZMA and bzip2, zipfile expands all that it reads at once, and bzip2 can grow a millionfold.
CHUNK_BYTES = {
    zipfile.ZIP_STORED: 2**20,
    zipfile.ZIP_DEFLATED: 2**20,
    zipfile.ZIP_LZMA: 4096,
    zipfile.ZIP_BZIP2: 64,
}
MAX_END_BYTES = 2**16 + 98  # The records that close a zip, and its comment.
MAX_LINK_BYTES = 4096

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
UNSUPPORTED = {b"Rar!\x1a\x07": "RAR", b"7z\xbc\xaf\x27\x1c": "7z"}
# zipfile raises RuntimeError for a password or an unknown compression.
DAMAGE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    BadGzipFile,
    EOFError,
    RuntimeError,
)

Parts = tuple[str, ...]


def is_archive(path: Path) -> bool:
    if path.suffix.lower() in (".npz", *WORKBOOKS):  # A zip inside, but one file to its reader.
        return False
    with path.open("rb") as file:
        # The name and the first bytes count too, so that a damaged archive is reported as one.
        return (
            path.name.lower().endswith(SUFFIXES)
            or file.read(6).startswith((b"PK\x03\x04", *UNSUPPORTED))
            or zipfile.is_zipfile(file)
            or _is_tar(file)
        )


def unpack(archive: Path, folder: Path, limits: Limits) -> None:
    """Write the archive's files under `folder`, as plain files: no link or device is ever made."""
    size, into = archive.stat().st_size, _Destination(folder, archive.name, limits)
    try:
        with archive.open("rb") as packed:
            if kind := UNSUPPORTED.get(packed.read(6)):
                raise InputError(f"{archive.name} is a {kind} archive. Unpack it, and give the folder.")
            # A tar that holds a zip near its end looks like a zip too, so tar is asked first.
            is_zip = not _is_tar(packed) and zipfile.is_zipfile(packed)
            for _ in (_unpack_zip if is_zip else _unpack_tar)(packed, into):
                emit(Progress(f"unpacking {archive.name}", packed.tell(), size))
        into.copy_links()
    except (*DAMAGE_ERRORS, ValueError, OverflowError, OSError) as error:
        if is_disk_error(error):
            raise
        cause = str(error).partition("\n")[0].rstrip(":") or "it ends early"
        raise InputError(f"{archive.name} is cut short, damaged or not an archive ({cause}).") from error


def is_disk_error(error: Exception) -> bool:
    """Return whether the disk is at fault, and not the file.

    bzip2's error has no number, and a damaged offset is an invalid argument.
    """
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)


class _Destination:
    """The folder that an archive is unpacked into. It enforces the limits, and lets nothing escape."""

    def __init__(self, folder: Path, archive: str, limits: Limits) -> None:
        self.folder, self.archive, self.limits = folder, archive, limits
        self.size = self.count = 0
        self._links: dict[Parts, str] = {}

    def add_folder(self, name: str) -> None:
        self._count(0)
        with self._making(name.lstrip("/")) as path:  # Dropbox's zips begin with a folder named /.
            path.mkdir(parents=True, exist_ok=True)

    def add_file(self, name: str, size: int, content: IO[bytes], chunk_bytes: int = 2**20) -> None:
        """Write a file from `content`, which gives at most `size` bytes."""
        self._count(size)
        with content, self._making(name) as path:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file, chunk_bytes)

    def add_hard_link(self, name: str, target: str) -> None:
        if self._parts(name) != (theirs := self._parts(target)):  # tar writes that for a file named twice.
            self.add_link(name, "../" * (len(self._parts(name)) - 1) + "/".join(theirs))

    def add_link(self, name: str, target: str) -> None:
        self._count(0)
        self._links[self._parts(name)] = target

    def skip(self) -> None:
        self._count(0)

    def copy_links(self) -> None:
        """Replace each link by a copy of its target. Call it last, since a link may precede its target."""
        links_in = defaultdict(set)
        for link in filter(None, self._links):
            links_in[link[:-1]].add(link[-1])

        def copy(name: Parts, real: Parts, above: set[Parts]) -> None:
            path = self.folder.joinpath(*real)
            if path.is_file():
                self.add_file("/".join(name), path.stat().st_size, path.open("rb"))
            elif real not in above:  # Else it is a link back to a parent.
                self.add_folder("/".join(name))
                for child in sorted({item.name for item in path.iterdir()} | links_in[real]):
                    inner = (*real, child)
                    copy((*name, child), targets.get(inner, inner), above | {real})

        for link in self._links:
            with self._making("/".join(link[:-1])) as parent:
                parent.mkdir(parents=True, exist_ok=True)
        targets = {link: self._target_of(link) for link in self._links}
        for link in targets:
            with self._making("/".join(link) or ".") as path:
                if path.is_dir():
                    raise IsADirectoryError
        self.count -= len(targets)  # Their copies count in their place.
        for link, target in targets.items():
            copy(link, target, {link[:depth] for depth in range(len(link))})

    def _target_of(self, link: Parts) -> Parts:
        """Resolve a link by names alone, so that nothing outside the folder is even looked at."""
        place: Parts = ()
        ahead, hops = list(reversed(link)), 0
        while ahead and hops <= MAX_LINK_HOPS:
            step = ahead.pop()
            if step == ".." and not place:
                break
            place = place[:-1] if step == ".." else (*place, step)
            if (target := self._links.get(place)) is not None:
                if ABSOLUTE.match(target):
                    break
                place, hops = place[:-1], hops + 1
                ahead += reversed(_steps(target))
        else:
            with self._making("/".join(place)) as path:
                if hops <= MAX_LINK_HOPS and path.exists():
                    return place
        raise self._refusal(
            "/".join(link),
            f"as a link to {as_unicode(self._links[link]):.200}, which it does not hold. "
            "Pack it again with `tar --dereference`, or with `zip` and no -y",
        )

    def _count(self, size: int) -> None:
        self.size, self.count = self.size + size, self.count + 1
        self.limits.check_count(self.archive, self.count)
        self.limits.check_unpacked(self.archive, self.size)
        check_room(self.archive, size, self.folder)

    def _parts(self, name: str) -> Parts:
        parts = _steps(name)
        if ABSOLUTE.match(name) or ".." in parts:
            raise self._refusal(name, "which points outside the archive")
        if len(parts) > MAX_DEPTH:
            raise self._refusal(name, f"which lies more than {MAX_DEPTH} folders deep")
        return parts

    @contextmanager
    def _making(self, name: str) -> Iterator[Path]:
        """Yield a member's path, and explain the errors that its name causes."""
        try:
            yield self.folder.joinpath(*self._parts(name))
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            raise self._refusal(name, "and uses one name for a file and for a folder") from None
        except OSError as error:
            if error.errno not in (errno.ENAMETOOLONG, errno.EILSEQ):
                raise
            raise self._refusal(name, f"a name that this disk cannot take ({error.strerror})") from None

    def _refusal(self, name: str, cause: str) -> InputError:
        return InputError(f"{self.archive} holds {as_unicode(name):.200}, {cause}.")


def _steps(name: str) -> Parts:
    # Some Windows tools write backslashes.
    return tuple(step for step in re.split(r"[/\\]", name) if step not in ("", "."))


class _Member(tarfile.TarInfo):
    """A tar member whose damaged or huge header is an error."""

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
        """Refuse a huge header, which tarfile would read into memory. This is its hook for subclasses."""
        if self.type in LONG_HEADERS and not 0 <= self.size <= MAX_HEADER_BYTES:
            raise tarfile.ReadError(f"a header of {self.size:,} bytes")
        return super()._proc_member(tar)  # type: ignore[misc]


def _is_tar(packed: BinaryIO) -> bool:
    try:
        packed.seek(0)
        with tarfile.open(fileobj=packed, tarinfo=_Member):
            return True
    except (tarfile.TarError, EOFError, ValueError):
        return False


def _unpack_tar(packed: BinaryIO, into: _Destination) -> Iterator[None]:
    """Unpack a tar, and yield after each member."""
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
                into.skip()  # A device or a pipe.
            yield
        # tarfile stops at the last member, short of the checksum that ends a compressed stream.
        size = into.size
        while tar.fileobj and (rest := tar.fileobj.read(2**20)):
            into.limits.check_unpacked(into.archive, (size := size + len(rest)) - tarfile.RECORDSIZE)


def _unpack_zip(packed: BinaryIO, into: _Destination) -> Iterator[None]:
    """Unpack a zip, and yield after each member."""
    into.limits.check_count(into.archive, _declared_count(packed))  # Before zipfile lists them all in memory.
    with _open_zip(packed, into.archive) as zipped:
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
                chunk_bytes = content.MIN_READ_SIZE = CHUNK_BYTES[item.compress_type]  # type: ignore[attr-defined]
                if stat.S_ISLNK(item.external_attr >> 16):
                    into.add_link(name, os.fsdecode(content.read(MAX_LINK_BYTES)))
                else:
                    into.add_file(name, item.file_size, content, chunk_bytes)
            yield


def _declared_count(packed: BinaryIO) -> int:
    packed.seek(max(packed.seek(0, os.SEEK_END) - MAX_END_BYTES, 0))
    # The count in a Zip64 record, which any zip of more than 65,535 files has.
    found = re.search(rb"PK\x06\x06.{28}(.{8}).{16}PK\x06\x07.{16}PK\x05\x06", packed.read(), re.DOTALL)
    return int(struct.unpack("<Q", found[1])[0]) if found else 0


def _open_zip(packed: BinaryIO, archive: str) -> zipfile.ZipFile:
    """Open a zip whose names have an unknown encoding.

    macOS and `zip` write UTF-8 without saying so. Windows writes its own code page, and not which.
    """
    try:
        return zipfile.ZipFile(packed, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        zipped = zipfile.ZipFile(packed, metadata_encoding="cp437")
    names = list_some(name for name in zipped.namelist() if not name.isascii())
    warn(
        f"The names in {archive} are not UTF-8, and are read as an English Windows writes them: "
        f"{names}. If they look wrong, unpack it yourself and give the folder."
    )
    return zipped


def _check_readable(item: zipfile.ZipInfo, archive: str) -> None:
    if item.flag_bits & ENCRYPTED:
        raise InputError(f"{archive} needs a password. Unpack it yourself, and give the folder.")
    if item.compress_type not in CHUNK_BYTES:
        method = "Deflate64" if item.compress_type == 9 else f"method {item.compress_type}"
        raise InputError(
            f"{archive} is compressed with {method}, which is not read. "
            "Unpack it yourself, and give the folder."
        )
