"""Downloads."""

import logging
from pathlib import Path

import pooch
import requests

from trainshed.errors import InputError
from trainshed.events import Progress, emit
from trainshed.sources.locations import Location

RETRIES = 2
TIMEOUT_SECONDS = 30


class _ProgressBar:
    """The part of tqdm that pooch calls."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.total = self.done = 0

    def update(self, size: int) -> None:
        self.done += size
        emit(Progress(self.label, min(self.done, self.total or self.done), self.total or None))

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass


def download_url(location: Location, folder: Path) -> Path:
    def attempt(url: str, target: str, fetcher: pooch.Pooch) -> None:
        bar = _ProgressBar(f"downloading {name}")
        pooch.HTTPDownloader(progressbar=bar, chunk_size=2**18, timeout=TIMEOUT_SECONDS)(url, target, fetcher)

    name = location.file_name
    pooch.get_logger().setLevel(logging.WARNING)  # It would print the URL with its credentials.
    fetcher = pooch.Pooch(
        folder, "", registry={name: location.sha256}, urls={name: location.text}, retry_if_failed=RETRIES
    )
    try:
        return Path(fetcher.fetch(name, downloader=attempt))
    except requests.RequestException as error:
        raise InputError(
            f"{location} could not be downloaded in {RETRIES + 1} tries: {_cause(error)}. "
            f"Check the address and the network, or set {location.setting} to a local copy."
        ) from None
    except ValueError:
        raise InputError(
            f"{location} does not have the checksum {location.sha256}. The file has changed or arrives "
            "damaged; if it is the right one, set data.sha256 to its checksum."
        ) from None


def url_version(location: Location) -> str | None:
    """What the server offers to tell one version of the file from the next; None if it offers nothing.

    Raises `requests.RequestException` when the server is not reached.
    """
    response = requests.head(location.text, timeout=10, allow_redirects=True)
    etag, modified, size = map(response.headers.get, ("ETag", "Last-Modified", "Content-Length"))
    return f"{etag} {modified} {size}" if response.ok and (etag or modified) else None


def _cause(error: requests.RequestException) -> str:
    # Not the error's own text, which repeats the URL's query and runs to many lines.
    if error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate was not accepted"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server was not reached"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the transfer broke off"
    return type(error).__name__
