"""Downloads a URL, and asks its server whether the file has changed."""

import logging
from dataclasses import dataclass
from pathlib import Path

import pooch
import requests

from trainshed.data.formats.limits import Limits, check_room
from trainshed.data.locations import Location
from trainshed.errors import InputError
from trainshed.events import Progress, emit

RETRIES = 2
TIMEOUT_SECONDS = 30
CHECK_TIMEOUT_SECONDS = 10


class DownloadFailed(InputError):
    """A URL's server did not deliver the file."""


@dataclass(frozen=True)
class Download:
    path: Path
    is_whole: bool  # Known to be. With no length, chunks or checksum, a cut looks like the end.


def download_url(location: Location, folder: Path, limits: Limits) -> Download:
    """Download the file into `folder`, with retries, and check its checksum if it has one."""
    is_framed = False

    def attempt(url: str, target: str, _: pooch.Pooch) -> None:
        nonlocal is_framed
        is_framed = _transfer(location, Path(target), limits)

    name = location.file_name
    pooch.get_logger().setLevel(logging.WARNING)  # It would print the URL with its credentials.
    fetcher = pooch.Pooch(
        folder, "", registry={name: location.sha256}, urls={name: location.text}, retry_if_failed=RETRIES
    )
    try:
        path = Path(fetcher.fetch(name, downloader=attempt))
    except requests.RequestException as error:
        raise DownloadFailed(
            f"{location} could not be downloaded in {RETRIES + 1} tries: {_cause(error)}. "
            f"Check the address and the network, or set {location.setting} to a local copy."
        ) from None
    except ValueError:
        raise InputError(
            f"{location} does not have the checksum {location.sha256}. The file has changed or arrives "
            "damaged; if it is the right one, set data.sha256 to its checksum."
        ) from None
    return Download(path, is_framed or bool(location.sha256))


def url_version(location: Location) -> str | None:
    """Return what the server offers to tell versions of the file apart, or None if it offers nothing."""
    try:
        response = requests.head(location.text, timeout=CHECK_TIMEOUT_SECONDS, allow_redirects=True)
    except requests.RequestException:
        return None  # The download retries, and explains if it fails too.
    etag, modified, size = map(response.headers.get, ("ETag", "Last-Modified", "Content-Length"))
    return f"{etag} {modified} {size}" if response.ok and (etag or modified) else None


def why_unavailable(location: Location) -> str | None:
    """Begin a download, and return why it fails. HEAD cannot tell: a signed URL may refuse only that."""
    try:
        with requests.get(location.text, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
    except requests.RequestException as error:
        return _cause(error)
    return None


def _transfer(location: Location, target: Path, limits: Limits) -> bool:
    """Write the file to `target`, and return whether the server marked its end."""
    with requests.get(location.text, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        total, done = response.raw.length_remaining, 0
        limits.check_unpacked(str(location), total or 0)
        check_room(str(location), total or 0, target.parent)
        with target.open("wb") as file:
            for chunk in response.iter_content(2**18):
                # What is declared may be nothing, or the size before the server's own gzip is undone.
                limits.check_unpacked(str(location), done := done + len(chunk))
                check_room(str(location), len(chunk), target.parent)
                file.write(chunk)
                emit(Progress(f"downloading {location.file_name}", min(done, total or done), total))
        return total is not None or response.raw.chunked


def _cause(error: requests.RequestException) -> str:
    # Not the error's own text, which repeats the URL's query and runs to many lines.
    if error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate was not accepted"
    if isinstance(error, requests.ReadTimeout):
        return "the server did not answer in time"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server was not reached"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the transfer broke off"
    return type(error).__name__
