"""Turns the named sources into folders of files with known digests."""

import errno
import importlib
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.digests import cached_digests, digest_of, file_digest
from trainshed.credentials import hash_secrets
from trainshed.data.formats.archives import is_archive, unpack
from trainshed.data.formats.limits import Limits, check_room
from trainshed.data.formats.names import split_named_in
from trainshed.data.formats.text import as_unicode
from trainshed.data.locations import Location, list_tree
from trainshed.data.settings import DataSettings, Role
from trainshed.data.sources.buckets import check_installed
from trainshed.data.sources.databases import fetch_rows, query_digest
from trainshed.data.sources.matching import files_named_in
from trainshed.data.sources.mirrors import fetch_objects, listing_digest
from trainshed.data.sources.urls import download_url, url_version, why_unavailable
from trainshed.errors import InputError, RunError, nearest
from trainshed.events import Progress, emit, warn
from trainshed.records import Source

PLAIN_TABLE = re.compile(r"://.+/.+\.(csv|tsv|txt|xls[xmb]?|ods)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
LISTING = "files.json"
EMPTY_FOLDERS = "empty-folders.json"
PROVISIONAL = "provisional"  # Marks a result made while a bucket was unavailable, which is not reused.
# Loaded by name, so that only the digits wait for scikit-learn and have it in their cache key.
DIGITS_MODULE = "trainshed.data.sources.digits"


@dataclass(frozen=True)
class Files:
    """The files of one source, ready to be read."""

    root: Path
    digests: dict[str, str]  # By relative name.
    origin: str  # For messages, as in "data.source=photos.zip".
    table: Path | None = None  # The table of their labels. It is a copy, so it keeps its digest.
    empty_folders: Sequence[str] = ()

    @property
    def setting(self) -> str:
        """data.source or data.test_source."""
        return self.origin.partition("=")[0]


def check_paths_exist(data: DataSettings) -> None:
    """Refuse a missing local path or an unusable bucket, before anything is downloaded."""
    for location in _all_locations(data):
        path = location.path
        if location.kind == "bucket":
            check_installed(location)
            _refuse_a_lone_table(location, data)
        if location.kind == "path" and not path.exists():
            beside = [item.name for item in path.parent.iterdir()] if path.parent.is_dir() else []
            meant = nearest(path.name, beside)
            raise InputError(f"{location} does not exist." + (f" Did you mean {meant}?" if meant else ""))


def location_digest(location: Location) -> str:
    """Return a digest of a location's data, which is the same wherever that data lies."""
    if location.kind == "digits":
        return location.text
    if location.kind == "database":
        return query_digest(location)
    if location.kind == "bucket" and not location.sha256:
        # The address counts: its last part may name a split, and versions compare only within one store.
        return digest_of([location.text, listing_digest(location)])
    if location.kind in ("url", "bucket"):
        return digest_of(
            [location.file_name, location.sha256] if location.sha256 else hash_secrets(location.text)
        )
    if location.is_folder:
        return digest_of(_folder_content(location))
    with _reading(location):
        digest = cached_digests(location.path.parent, [location.path.name])[location.path.name]
    if location.sha256 and digest != location.sha256:
        raise InputError(f"{location} has the checksum {digest}, but data.sha256 is {location.sha256}.")
    if location.names_files:
        return digest_of([location.file_name, digest, _named_digests(location, location.path)])
    return digest if is_archive(location.path) else digest_of([location.file_name, digest])


def urls_are_unchanged(source: Source, data: DataSettings) -> bool:
    """Return whether every URL with no checksum still has the version that was downloaded.

    A server that gives no answer counts as a change, so the download tries it again and says why not.
    """
    for identity, location in _unpinned_urls(data).items():
        version = url_version(location)
        if version is not None and version == source.url_versions[identity]:
            continue
        if not data.offline or not (cause := why_unavailable(location)):
            return False
        warn(f"{location} is unavailable: {cause}. With data.offline=true, the last download is used.")
    return True


def fetch(data: DataSettings, out: Path) -> Source:
    """Download and unpack every location under `out`, and list the files. A local folder is only listed."""
    # Asked before the download, so that a change during it shows as a change next time.
    url_versions = {identity: url_version(url) for identity, url in _unpinned_urls(data).items()}
    listing, empty = {}, {}
    uncacheable: list[Location] = []
    for role, locations in data.locations().items():
        listing[role], empty[role] = _gather(locations, out / role, data.limits, uncacheable)
    for url in uncacheable:
        if url.kind == "bucket":
            (out / PROVISIONAL).touch()
            continue
        url_versions[location_digest(url)] = None  # So that it is never taken from the cache.
        warn(
            f"{url} came with no length, so a transfer that broke off would go unnoticed. "
            "It is downloaded on every run, unless its URL ends with #sha256=CHECKSUM."
        )
    write_json(out / LISTING, listing)
    write_json(out / EMPTY_FOLDERS, empty)
    return Source(digest=digest_of(listing), files=sum(map(len, listing.values())), url_versions=url_versions)


def open_source(source: Source, data: DataSettings) -> dict[Role, Files]:
    """Return the files of each role, from what `fetch` wrote."""
    listing, empty = read_json(source.folder / LISTING), empty_folders(source)
    opened = {}
    for role, (first, *_) in data.locations().items():
        copies = source.folder / role
        table = copies / first.file_name if first.names_files else None
        opened[role] = Files(first.root or copies, listing[role], str(first), table, empty.get(role, ()))
    return _with_labels(opened)


def open_in_place(data: DataSettings) -> dict[Role, Files]:
    """Open the sources with no download, if each is one local folder or plain file. Else return none."""
    opened = {}
    for role, (first, *others) in data.locations().items():
        if others or first.kind != "path" or (not first.is_folder and is_archive(first.path)):
            return {}
        if first.is_folder:
            digests, empty = _folder_content(first)
            opened[role] = Files(first.path, digests, str(first), None, empty)
            continue
        digests, table = cached_digests(first.path.parent, [first.path.name]), None
        if first.names_files:
            digests, table = digests | _named_digests(first, first.path), first.path
        opened[role] = Files(first.path.parent, digests, str(first), table)
    return _with_labels(opened)


def empty_folders(source: Source) -> dict[str, list[str]]:
    return read_json(source.folder / EMPTY_FOLDERS)


def check_unchanged(opened: dict[Role, Files], data: DataSettings) -> None:
    """Stop the run if a file that is read in place has changed, or it would be cached under the old key."""
    for role, files in opened.items():
        if (location := data.locations()[role][0]).root is None:
            continue
        names = [name for name in files.digests if not (location.names_files and name == location.file_name)]
        try:
            now = cached_digests(files.root, names)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            raise changed_error(error.filename) from None
        for name in names:
            if now[name] != files.digests[name]:
                raise changed_error(files.root / name)


def changed_error(file: Path) -> RunError:
    return RunError(f"{as_unicode(str(file))} changed while the run was reading the data. Run again.")


def _gather(
    locations: list[Location], folder: Path, limits: Limits, uncacheable: list[Location]
) -> tuple[dict[str, str], list[str]]:
    """Fetch locations into `folder`, and return the files' digests and the empty folders.

    Those that must not be taken from the cache are added to `uncacheable`.
    """
    if len(locations) == 1 and locations[0].is_folder:
        return _folder_content(locations[0])
    folder.mkdir()
    known: dict[str, str] = {}
    for location in locations:
        if location.is_folder:
            raise InputError(f"{location} is a folder, and a list takes only files and URLs.")
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (files := Path(scratch) / "files").mkdir()
            if location.kind == "bucket":
                digests, is_stale = _fetch_bucket(location, files, limits, in_list=len(locations) > 1)
                known |= digests
                if is_stale:
                    uncacheable.append(location)
            elif location.kind == "database":
                known[location.file_name] = fetch_rows(location, files / location.file_name, limits)
            elif not _fetch_file(location, files, limits):
                uncacheable.append(location)
            _merge(files, folder, location)
    names, empty = list_tree(folder)
    digests = {}
    for done, name in enumerate(names, 1):
        digests[name] = known.get(name) or file_digest(folder / name)
        emit(Progress("checking files", done, len(names)))
    if (first := locations[0]).names_files:
        digests |= _named_digests(first, folder / first.file_name)
    return digests, empty


def _fetch_file(location: Location, files: Path, limits: Limits) -> bool:
    """Put a file, or what an archive holds, in `files`. Return whether it is known to be whole."""
    if location.kind == "digits":
        importlib.import_module(DIGITS_MODULE).write_digits(files)
        return True
    download = download_url(location, files.with_name("download"), limits) if location.kind == "url" else None
    path = download.path if download else location.path
    with _reading(location):
        if is_archive(path):
            unpack(path, files, limits)  # Refuses one that is cut short.
            return True
        if download:
            path.rename(files / location.file_name)
            return download.is_whole
        check_room(str(location), path.stat().st_size, files)
        shutil.copyfile(path, files / location.file_name)
        return True


def _fetch_bucket(
    location: Location, files: Path, limits: Limits, in_list: bool
) -> tuple[dict[str, str], bool]:
    """Put a bucket's objects in `files`. Return the known digests, and whether it is the last download."""
    (objects := files.with_name("objects")).mkdir()
    snapshot = fetch_objects(location, objects, limits)
    if snapshot.is_one_object and is_archive(archive := objects / location.file_name):
        unpack(archive, files, limits)
        return {}, snapshot.is_stale
    # Else a list of a bucket's train/ and test/ would pour them together.
    keeps_name = in_list and not snapshot.is_one_object and split_named_in(location.file_name)
    prefix = f"{location.file_name}/" if keeps_name else ""
    objects.replace(files / prefix)
    return {prefix + name: digest for name, digest in snapshot.digests.items()}, snapshot.is_stale


def _merge(files: Path, folder: Path, location: Location) -> None:
    """Move one location's files into `folder`, and refuse a name that is already there."""
    names, empty = list_tree(files)
    try:
        for name in empty:
            (folder / name).mkdir(parents=True, exist_ok=True)
        for name in names:
            if (folder / name).exists():
                raise FileExistsError
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (files / name).rename(folder / name)
    except (FileExistsError, NotADirectoryError):
        raise InputError(
            f"{location} holds {as_unicode(name)}, and so does an earlier item of the list."
        ) from None


def _with_labels(opened: dict[Role, Files]) -> dict[Role, Files]:
    """Attach the table of `data.labels` to the source."""
    if labels := opened.pop("labels", None):
        if len(labels.digests) != 1:
            raise InputError(f"{labels.origin} should be one table, with the columns path and label.")
        opened["source"] = replace(opened["source"], table=labels.root / next(iter(labels.digests)))
    return opened


def _named_digests(location: Location, table: Path) -> dict[str, str]:
    """Return the digests of the files that `table` names. It is the location's file or a copy."""
    root = location.path.parent
    with _reading(location):
        return cached_digests(root, files_named_in(table, root))


def _folder_content(location: Location) -> tuple[dict[str, str], list[str]]:
    """Return the digests of a folder's files, and its empty folders."""
    if location.sha256:
        raise InputError(f"data.sha256 is for a file, but {location} is a folder. Set data.sha256=null.")
    with _reading(location):
        files, empty = list_tree(location.path)
        return cached_digests(location.path, files), empty


def _unpinned_urls(data: DataSettings) -> dict[str, Location]:
    return {
        location_digest(place): place
        for place in _all_locations(data)
        if place.kind == "url" and not place.sha256
    }


def _refuse_a_lone_table(location: Location, data: DataSettings) -> None:
    """Refuse a table in a bucket as the source of images, which would not be fetched with it."""
    is_alone = [location] in (data.locations()["source"], data.locations().get("test_source"))
    if is_alone and hasattr(data, "labels") and PLAIN_TABLE.search(location.text):
        folder = location.shown.rpartition("/")[0]
        labels = f" data.labels={location.shown}" if location.setting == "data.source" else ""
        raise InputError(
            f"{location} is a table, and the images that it names would not be fetched with it. "
            f"Give the folder that holds them, as in: {location.setting}={folder}{labels}"
        )


def _all_locations(data: DataSettings) -> list[Location]:
    return [location for locations in data.locations().values() for location in locations]


@contextmanager
def _reading(location: Location) -> Iterator[None]:
    """Turn an error in reading a user's file into a message that names the location."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ELOOP):
            raise
        name = as_unicode(str(error.filename))
        raise InputError(f"{location}: {name} cannot be read ({error.strerror}).") from error
