"""Turns the named sources into folders of files with known digests."""

import importlib
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import requests

from trainshed.errors import InputError
from trainshed.formats.archives import is_archive, unpack
from trainshed.records import Source
from trainshed.sources.folders import list_files
from trainshed.sources.identity import folder_digests, named_digests, unpinned_urls
from trainshed.sources.locations import Location
from trainshed.sources.settings import DataSettings, Role
from trainshed.sources.urls import download_url, url_version
from trainshed.store.atomic import read_json, write_json
from trainshed.store.digests import digest_of, stamp_files

LISTING = "files.json"
# Loaded by name, so that only the digits wait for scikit-learn and have it in their cache key.
DIGITS_MODULE = "trainshed.sources.digits"


@dataclass(frozen=True)
class Files:
    root: Path
    digests: dict[str, str]  # By relative name.
    origin: str  # For messages, as in "data.source=photos.zip".
    table: Path | None = None  # Gives their labels. A copy, which stays what its digest says.


def fetch(data: DataSettings, out: Path) -> Source:
    # Asked before the download, so that a change during it shows as a change next time.
    url_versions = {identity: _version_if_any(url) for identity, url in unpinned_urls(data).items()}
    listing = {role: _gather(locations, out / role) for role, locations in data.locations().items()}
    write_json(out / LISTING, listing)
    return Source(digest=digest_of(listing), files=sum(map(len, listing.values())), url_versions=url_versions)


def open_source(source: Source, data: DataSettings) -> dict[Role, Files]:
    listing = read_json(source.folder / LISTING)
    opened = {}
    for role, (first, *_) in data.locations().items():
        copies = source.folder / role
        table = copies / first.file_name if first.names_files else None
        opened[role] = Files(first.root or copies, listing[role], str(first), table)
    if labels := opened.pop("labels", None):
        if len(labels.digests) != 1:
            raise InputError(f"{labels.origin} should be one table, with the columns path and label.")
        opened["source"] = replace(opened["source"], table=labels.root / next(iter(labels.digests)))
    return opened


def _gather(locations: list[Location], folder: Path) -> dict[str, str]:
    if len(locations) == 1 and locations[0].is_folder:
        return folder_digests(locations[0])
    folder.mkdir()
    for location in locations:
        if location.is_folder:
            raise InputError(f"{location} is a folder, and a list takes only files and URLs.")
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _merge(_obtain(location, Path(scratch)), folder, location)
    digests = {name: digest for name, (_, digest) in stamp_files(folder, list_files(folder), {}).items()}
    if (first := locations[0]).names_files:
        digests |= named_digests(first, folder / first.file_name)
    return digests


def _obtain(location: Location, scratch: Path) -> Path:
    files = scratch / "files"
    files.mkdir()
    if location.kind == "digits":
        importlib.import_module(DIGITS_MODULE).write_digits(files)
        return files
    path = download_url(location, scratch / "download") if location.kind == "url" else location.path
    if is_archive(path):
        unpack(path, files)
    else:
        shutil.copyfile(path, files / location.file_name)
    return files


def _merge(files: Path, folder: Path, location: Location) -> None:
    for name in list_files(files):
        if (folder / name).exists():
            raise InputError(f"{location} holds {name}, and so does an earlier item of the list.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (files / name).rename(folder / name)


def _version_if_any(url: Location) -> str | None:
    try:
        return url_version(url)
    except requests.RequestException:
        return None  # The download retries, and explains if it fails too.
