"""Tells, without fetching anything, whether a source is still what it was."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainshed.errors import InputError, nearest
from trainshed.events import Caution, emit
from trainshed.formats.archives import is_archive
from trainshed.formats.text import as_unicode
from trainshed.records import Source
from trainshed.sources.buckets import check_installed
from trainshed.sources.credentials import for_a_key
from trainshed.sources.folders import list_tree
from trainshed.sources.locations import Location
from trainshed.sources.matching import files_named_in
from trainshed.sources.mirrors import listing_digest
from trainshed.sources.settings import DataSettings
from trainshed.sources.urls import url_version, why_unavailable
from trainshed.store.digests import digest_of, remembered_digests

PLAIN_TABLE = re.compile(r"://.+/.+\.(csv|tsv|txt|xls[xmb]?|ods)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)


def identify(location: Location) -> str:
    """A digest that is the same wherever the same data lies."""
    if location.kind == "digits":
        return location.text
    if location.kind == "bucket" and not location.sha256:
        # The address counts: its last part may name a split, and versions compare only within one store.
        return digest_of([location.text, listing_digest(location)])
    if location.kind in ("url", "bucket"):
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
        return remembered_digests(root, files_named_in(table, root))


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
        if location.kind == "bucket":
            check_installed(location)
            _refuse_a_lone_table(location, data)
        if location.kind == "path" and not path.exists():
            beside = [item.name for item in path.parent.iterdir()] if path.parent.is_dir() else []
            meant = nearest(path.name, beside)
            raise InputError(f"{location} does not exist." + (f" Did you mean {meant}?" if meant else ""))


def _refuse_a_lone_table(location: Location, data: DataSettings) -> None:
    """Where images are the data, such a table only names them, and they would not be fetched with it."""
    is_alone = [location] in (data.locations()["source"], data.locations().get("test_source"))
    if is_alone and hasattr(data, "labels") and PLAIN_TABLE.search(location.text):
        folder = location.shown.rpartition("/")[0]
        labels = f" data.labels={location.shown}" if location.setting == "data.source" else ""
        raise InputError(
            f"{location} is a table, and the images that it names would not be fetched with it. "
            f"Give the folder that holds them, as in: {location.setting}={folder}{labels}"
        )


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
