"""Tells, without fetching anything, whether a source is still what it was."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainshed.errors import InputError, nearest
from trainshed.events import Caution, emit
from trainshed.formats.archives import is_archive
from trainshed.formats.labels import read_labels
from trainshed.formats.text import as_unicode
from trainshed.records import Source
from trainshed.sources.credentials import for_a_key
from trainshed.sources.folders import list_tree
from trainshed.sources.locations import Location
from trainshed.sources.matching import files_near
from trainshed.sources.settings import DataSettings
from trainshed.sources.urls import url_version, why_unavailable
from trainshed.store.digests import digest_of, remembered_digests


def identify(location: Location) -> str:
    """A digest that is the same wherever the same data lies."""
    if location.kind == "digits":
        return location.text
    if location.kind == "url":
        return digest_of(
            [location.file_name, location.sha256] if location.sha256 else for_a_key(location.text)
        )
    if location.is_folder:
        return digest_of(folder_content(location))
    with reading(location):
        digest = remembered_digests(location.path.parent, [location.path.name])[location.path.name]
    if location.sha256 and digest != location.sha256:
        raise InputError(f"{location} has the checksum {digest}, but data.sha256 is {location.sha256}.")
    if location.names_files:
        return digest_of([location.file_name, digest, named_digests(location, location.path)])
    return digest if is_archive(location.path) else digest_of([location.file_name, digest])


def named_digests(location: Location, table: Path) -> dict[str, str]:
    """Of the files that are named in `table`, which is the location's file or a copy of it."""
    root = location.path.parent
    with reading(location):
        paths = [row.path for row in read_labels(table, table.name)]
        return remembered_digests(root, files_near(root, paths))


def folder_content(location: Location) -> tuple[dict[str, str], list[str]]:
    """The digests of its files, and its empty folders."""
    if location.sha256:
        raise InputError(f"data.sha256 is for a file, but {location} is a folder. Set data.sha256=null.")
    with reading(location):
        files, empty = list_tree(location.path)
        return remembered_digests(location.path, files), empty


def unpinned_urls(data: DataSettings) -> dict[str, Location]:
    return {identify(place): place for place in _everywhere(data) if place.kind == "url" and not place.sha256}


def urls_are_unchanged(source: Source, data: DataSettings) -> bool:
    """A server that gives no answer counts as a change, so the download tries it again and says why not."""
    for identity, location in unpinned_urls(data).items():
        version = url_version(location)
        if version is not None and version == source.url_versions[identity]:
            continue
        if not data.offline or not (cause := why_unavailable(location)):
            return False
        emit(
            Caution(f"{location} is unavailable: {cause}. With data.offline=true, the last download is used.")
        )
    return True


def check_paths_exist(data: DataSettings) -> None:
    for location in _everywhere(data):
        path = location.path
        if location.kind == "path" and not path.exists():
            beside = [item.name for item in path.parent.iterdir()] if path.parent.is_dir() else []
            meant = nearest(path.name, beside)
            raise InputError(f"{location} does not exist." + (f" Did you mean {meant}?" if meant else ""))


def _everywhere(data: DataSettings) -> list[Location]:
    return [location for locations in data.locations().values() for location in locations]


@contextmanager
def reading(location: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ELOOP):
            raise
        name = as_unicode(str(error.filename))
        raise InputError(f"{location}: {name} cannot be read ({error.strerror}).") from error
