"""The cache's copy of the objects at a bucket's address, from which a download is made of hard links.

An object's file is named STAMP.SHA256, and gets that name only once it is whole. Its stamp at first includes
the object's date, so it is used only if a later listing shows that the object has not been written since.
"""

import hashlib
import multiprocessing
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path

from pydantic import ValidationError

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.digests import digest_of, file_digest
from trainshed.cache.home import cache_folder
from trainshed.cache.locks import leasing, waiting_for
from trainshed.data.formats.limits import Limits, check_room
from trainshed.data.locations import Location
from trainshed.data.sources.buckets import Bucket, Listing, Object
from trainshed.data.sources.urls import DownloadFailed
from trainshed.errors import InputError, RunError, list_some
from trainshed.events import Note, Progress, check_cancelled, emit, warn

FORMAT = 1
LAST_LISTING = "listing.json"
THREADS = 16
MAX_TRIES = 3

FETCHED: ContextVar[dict[str, str] | None] = ContextVar("fetched", default=None)


@dataclass(frozen=True)
class Snapshot:
    """What was fetched from a bucket."""

    digests: dict[str, str]  # By relative name.
    is_one_object: bool
    is_stale: bool  # The bucket was unavailable, and this is the last download.


def listing_digest(location: Location) -> str:
    """Return a digest of the names and versions at the address. Costs one listing, and fetches nothing."""
    if known := (FETCHED.get() or {}).get(location.text):
        return known
    mirror = Mirror(location)
    with suppress(OSError):
        os.utime(mirror.folder)  # `trainshed gc` counts its age from its last use.
    try:
        return Bucket(location).list().digest
    except DownloadFailed as error:
        return mirror.fall_back(error).digest


@contextmanager
def remembering_listings() -> Iterator[None]:
    """Make a bucket's or a query's digest describe what was fetched in this block, without asking again."""
    token = FETCHED.set({})
    try:
        yield
    finally:
        FETCHED.reset(token)


def fetch_objects(location: Location, out: Path, limits: Limits) -> Snapshot:
    """Fill `out` with the objects at the address, downloading only those that the cache lacks."""
    mirror = Mirror(location)
    with leasing() as lease, waiting_for(mirror.name, f"waiting for a run that is fetching {location}"):
        lease(mirror.name)
        mirror.open()
        try:
            listing, is_stale = mirror.update(limits), False
        except DownloadFailed as error:
            listing, is_stale = mirror.fall_back(error), True
            if mirror.missing(listing):
                raise InputError(f"{error} The last download is damaged, so it cannot be used.") from None
        digests = mirror.link(listing, out)
        if not is_stale:
            mirror.keep_only(listing)
    if (fetched := FETCHED.get()) is not None:
        fetched[location.text] = listing.digest
    if listing.unusable:
        warn(
            f"{len(listing.unusable):,} object(s) in {location} are left out, as their names hold `..` "
            f"or are too long for a file: {list_some(f'{key!r:.100}' for key in listing.unusable)}."
        )
    return Snapshot(digests, listing.is_one_object, is_stale)


class Mirror:
    """The cache's copy of one address."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.name = f"objects/{digest_of([FORMAT, location.text])[:32]}"
        self.folder = cache_folder() / self.name
        self.files, self.incoming = self.folder / "files", self.folder / "incoming"
        self.digests: dict[str, str] = {}  # By stamp.
        self.checked: set[str] = set()  # Stamps of the files that are known to be undamaged.

    def open(self) -> None:
        """Read which objects are here. The caller holds the mirror's lock."""
        shutil.rmtree(self.incoming, ignore_errors=True)  # Left by a killed run.
        for folder in (self.files, self.incoming):
            folder.mkdir(parents=True, exist_ok=True)
        self.digests = {file.stem: file.suffix[1:] for file in self.files.iterdir()}

    def update(self, limits: Limits) -> Listing:
        """Download what is new or changed, and return the listing that is now wholly here."""
        bucket = Bucket(self.location)
        self._confirm(listing := bucket.list())
        self._check_allowed(listing, limits)
        for _ in range(MAX_TRIES):
            if not (missing := self.missing(listing)):
                return listing
            check_room(str(self.location), sum(each.size for each in missing.values()), self.folder)
            emit(Note(f"fetching {len(missing):,} of {len(listing.objects):,} objects of {self.location}"))
            self._download(bucket, list(missing.values()))
            now = bucket.list()
            self._confirm(now)
            # Else newcomers wait for the next run: a bucket that grows all day would never be done.
            if self.missing(listing):
                self._check_allowed(listing := now, limits)
        if not (missing := self.missing(listing)):
            return listing
        raise RunError(
            f"{self.location} did not deliver {list_some(missing)} as listed, in {MAX_TRIES} tries. "
            "If something is writing there, run again once it is done."
        )

    def missing(self, listing: Listing) -> dict[str, Object]:
        """Return the objects that are not here, or are damaged."""
        missing = {}
        for done, (name, each) in enumerate(listing.objects.items(), 1):
            stamp = _stamp(each)
            if stamp in self.digests and stamp not in self.checked:
                if file_digest(self._file(stamp)) == self.digests[stamp]:
                    self.checked.add(stamp)
                else:
                    self._file(stamp).unlink()
                    del self.digests[stamp]
                emit(Progress("checking files", done, len(listing.objects)))
            if stamp not in self.digests:
                missing[name] = each
        return missing

    def link(self, listing: Listing, out: Path) -> dict[str, str]:
        """Fill `out` with hard links to the objects, and return their digests."""
        digests = {name: self.digests[_stamp(each)] for name, each in sorted(listing.objects.items())}
        if (expected := self.location.sha256) and (found := next(iter(digests.values()))) != expected:
            raise InputError(f"{self.location} has the checksum {found}, but {expected} is expected.")
        try:
            for name in sorted(listing.folders):
                (out / name).mkdir()
            for name, each in listing.objects.items():
                _link(self._file(_stamp(each)), out / name)
        except FileExistsError:
            raise InputError(
                f"{self.location} holds {name} and a name that this disk takes for the same. Rename one."
            ) from None
        return digests

    def keep_only(self, listing: Listing) -> None:
        """Record the listing as the last download, and delete the objects that are not in it."""
        write_json(self.folder / LAST_LISTING, {"format": FORMAT} | listing.model_dump(mode="json"))
        wanted = {self._file(_stamp(each)).name for each in listing.objects.values()}
        for file in self.files.iterdir():
            if file.name not in wanted:
                file.unlink()

    def fall_back(self, error: DownloadFailed) -> Listing:
        """Return the last download's listing if data.offline allows it. Else raise the error, with advice."""
        try:
            last = Listing.model_validate(read_json(self.folder / LAST_LISTING))
        except ValidationError:
            last = Listing()
        if self.location.offline and last.objects:
            warn(f"{error} With data.offline=true, the last download is used.")
            return last
        if self.location.offline:
            raise InputError(f"{error} data.offline=true finds no earlier download of it.") from None
        advice = " To go on with the last download, set data.offline=true." if last.objects else ""
        raise InputError(f"{error}{advice}") from None

    def _confirm(self, later: Listing) -> None:
        """Accept the downloads of objects that, by a listing made since, were not written meanwhile."""
        for each in later.objects.values():
            stamp, dated = _stamp(each), _stamp(each, dated=True)
            if dated in self.digests:
                self.digests[stamp] = self.digests[dated]
                self._file(dated).rename(self._file(stamp))
                del self.digests[dated]
                if dated in self.checked:
                    self.checked.add(stamp)

    def _check_allowed(self, listing: Listing, limits: Limits) -> None:
        if not listing.is_one_object and self.location.sha256:
            raise InputError(
                f"A checksum is for a file, but {self.location} is a folder. Set data.sha256=null."
            )
        if self.location.setting == "data.labels" and len(listing.objects) > 1:
            raise InputError(f"{self.location} is a folder; give the table's own address.")
        limits.check_count(str(self.location), len(listing.objects) + len(listing.folders))
        limits.check_unpacked(str(self.location), sum(each.size for each in listing.objects.values()))

    def _download(self, bucket: Bucket, objects: list[Object]) -> None:
        label, total, done = f"downloading {self.location.file_name}", sum(each.size for each in objects), 0
        # Not concurrent.futures, whose threads would hold up Ctrl-C until a large object is done.
        with ThreadPool(min(THREADS, len(objects))) as pool:
            results = pool.imap_unordered(lambda each: (each, self._download_one(bucket, each)), objects)
            while True:
                check_cancelled()
                try:
                    each, digest = results.next(timeout=0.5)
                except StopIteration:
                    return
                except multiprocessing.TimeoutError:
                    with suppress(FileNotFoundError):
                        partial = sum(file.stat().st_blocks * 512 for file in self.incoming.iterdir())
                        emit(Progress(label, min(done + partial, total), total))
                    continue
                if digest:
                    self.digests[_stamp(each, dated=True)] = digest
                    self.checked.add(_stamp(each, dated=True))
                emit(Progress(label, done := done + each.size, total))

    def _download_one(self, bucket: Bucket, listed: Object) -> str | None:
        """Download an object and return its digest, or None if it has gone or plainly changed."""
        partial = self.incoming / uuid.uuid4().hex
        try:
            if not listed.size:
                partial.touch()
            elif not bucket.download(listed, partial):
                return None
            if not _is_as_listed(partial, digest := file_digest(partial), listed):
                return None
            partial.rename(self.files / f"{_stamp(listed, dated=True)}.{digest}")
            return digest
        finally:
            partial.unlink(missing_ok=True)

    def _file(self, stamp: str) -> Path:
        return self.files / f"{stamp}.{self.digests[stamp]}"


def _stamp(listed: Object, dated: bool = False) -> str:
    """Return a digest that names one version of an object.

    The date is dropped once a download is confirmed, so that an upload of the same bytes is no change.
    """
    return digest_of([listed.key, listed.size, listed.version, listed.modified if dated else None])[:32]


def _is_as_listed(file: Path, digest: str, listed: Object) -> bool:
    kind, _, checksum = listed.version.partition(":")
    if file.stat().st_size != listed.size and not listed.is_encoded:
        return False
    if kind == "git":
        with file.open("rb") as content:
            blob = hashlib.file_digest(content, lambda: hashlib.sha1(b"blob %d\0" % listed.size))
        return blob.hexdigest() == checksum
    return kind != "sha256" or digest == checksum


def _link(file: Path, name: Path) -> None:
    try:
        name.hardlink_to(file)
    except FileExistsError:
        raise
    except OSError:  # This file system has no hard links.
        shutil.copyfile(file, name)
