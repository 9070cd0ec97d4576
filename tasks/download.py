"""The `download` task: fetches the data's sources."""

from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.data.settings import DataSettings
from trainshed.data.sources.fetch import (
    DIGITS_MODULE,
    PROVISIONAL,
    check_paths_exist,
    fetch,
    location_digest,
    urls_are_unchanged,
)
from trainshed.data.sources.mirrors import remembering_listings
from trainshed.data.sources.urls import DownloadFailed
from trainshed.errors import InputError
from trainshed.records import Source
from trainshed.runtime.task import Job, cached_task

CHANGED_MARKER = "changed-meanwhile"


def _key(data: DataSettings) -> Key:
    check_paths_exist(data)
    roles = data.locations()
    has_digits = any(place.kind == "digits" for places in roles.values() for place in places)
    return Key(
        inputs={
            f"the content of data.{role}": digest_of(list(map(location_digest, places)))
            for role, places in roles.items()
        },
        code=[fetch.__module__, *([DIGITS_MODULE] if has_digits else [])],
    )


def _is_outdated(_: object, source: Source, data: DataSettings) -> str | None:
    if (source.folder / CHANGED_MARKER).exists():
        return "the source changed while it was last read"
    if (source.folder / PROVISIONAL).exists():
        return "a bucket was unavailable when it was last read"
    return None if urls_are_unchanged(source, data) else "a URL with no checksum may have changed"


def _offline_advice(data: DataSettings) -> str:
    has_last_download = download.entry(data).read() is not None
    if data.offline:
        return "" if has_last_download else "data.offline=true finds no earlier download of these sources."
    return "To go on with the last download, set data.offline=true." if has_last_download else ""


@cached_task(_key, is_outdated=_is_outdated)
def download(job: Job, data: DataSettings) -> Source:
    """Fetch and unpack the data, and note the digest of each file."""
    with remembering_listings():
        try:
            source = fetch(data, job.out)
        except DownloadFailed as error:
            raise InputError(f"{error} {_offline_advice(data)}".rstrip()) from None
        # A photo that arrives now need not fail the run. But the result then does not match its key.
        if download.entry(data).folder != job.out.with_suffix(""):
            (job.out / CHANGED_MARKER).touch()
    return source
