"""Lists and downloads the objects at a bucket's address, through fsspec."""

import errno
import importlib
import importlib.util
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from trainshed.cache.digests import digest_of
from trainshed.credentials import redact
from trainshed.data.formats.archives import MAX_DEPTH
from trainshed.data.locations import PROVIDERS, Location, Provider, is_ignored
from trainshed.data.sources.urls import DownloadFailed
from trainshed.errors import InputError

MAX_NAME_BYTES = 255
HADOOP_MARKER = "_$folder$"
# Each provider has errors of its own, which we do not import. These are searched for in their class names.
NO_CREDENTIALS = re.compile(r"NoCredentials|PartialCredentials|ProfileNotFound|DefaultCredentials")
REFUSED = re.compile(r"PermissionError|ClientAuthentication|RefreshError|GatedRepo|SSOToken|TokenRetrieval")
CAUSES = {
    "the server's certificate was not accepted": re.compile(r"SSLError|SSLValidation|Certificate"),
    "the transfer broke off": re.compile(r"Payload|Incomplete|Disconnected|ConnectionClosed|RemoteProtocol"),
    "the server was not reached": re.compile(r"Connect|gaierror|ServiceRequestError|OfflineMode"),
    "the server did not answer in time": re.compile(r"Timeout"),
}


class Object(NamedTuple):
    """One object in a bucket, as its listing describes it."""

    key: str  # Below the address. Empty if the address is the object's own.
    size: int
    version: str  # Changes whenever the content does.
    modified: str
    is_encoded: bool = False  # With a Content-Encoding, which the client may undo.


class Listing(BaseModel):
    """What lies at a bucket's address, as the files and folders of a local copy."""

    objects: dict[str, Object] = {}  # By the name that each has in a local folder.
    folders: set[str] = set()
    unusable: list[str] = []  # Keys that can be no file's name.

    @property
    def is_one_object(self) -> bool:
        return any(not each.key for each in self.objects.values())

    @property
    def digest(self) -> str:
        versions = {name: (each.size, each.version) for name, each in self.objects.items()}
        return digest_of([versions, sorted(self.folders), self.unusable, self.is_one_object])


class Bucket:
    """A connection to one address, whose errors are raised as `DownloadFailed` with their cause."""

    def __init__(self, location: Location) -> None:
        check_installed(location)
        self.location, self.provider = location, _provider_of(location)
        scheme, _, self.path = location.text.partition("://")
        fsspec = importlib.import_module("fsspec")  # By name, which keeps it out of the cache keys.
        # gcsfs would print a traceback before our message.
        logging.getLogger("gcsfs").setLevel(logging.CRITICAL)
        with self._explaining("opened"):
            # A shared instance would keep an earlier run's listings and credentials.
            self.files = fsspec.filesystem(
                scheme, skip_instance_cache=True, use_listings_cache=False, **self.provider.options
            )

    def list(self) -> Listing:
        """Return all that is at the address now. A failure on any page of the listing raises."""
        with self._explaining("listed"):
            found = self._find()
        if self.provider.max_listed and len(found) >= self.provider.max_listed:
            raise InputError(
                f"{self.location} holds {len(found):,} objects or more, which is where "
                f"{self.provider.package} stops listing. Give a list of its folders."
            )
        if set(found) == {self.path}:
            listing = Listing(objects={self.location.file_name: _parse_object("", found[self.path])})
        else:
            listing = _as_folder(self.location, {key[len(self.path) + 1 :]: found[key] for key in found})
        if not listing.objects:
            advice = (
                "Give a folder or one object, not a pattern." if "*" in self.path else "Check its spelling."
            )
            raise DownloadFailed(
                f"{self.location} holds no files: no object has that name or lies under it"
                f"{', but for folder markers and hidden or unusable names' if found else ''}. {advice}"
            )
        return listing

    def download(self, listed: Object, target: Path) -> bool:
        """Download an object, and return whether it was still there."""
        with self._explaining(f"downloaded ({listed.key})" if listed.key else "downloaded"):
            try:
                self.files.get_file(f"{self.path}/{listed.key}".rstrip("/"), str(target))
            except FileNotFoundError:
                return False
        return True

    def _find(self) -> dict[str, dict[str, Any]]:
        self.files.invalidate_cache()  # The Hub's file system ignores use_listings_cache.
        try:
            # No maxdepth: with it, or with `walk`, fsspec passes over a folder that it cannot list.
            found = self.files.find(self.path, detail=True)
        except PermissionError:
            with suppress(OSError):  # One may be allowed to read an object, and not to list.
                if (info := self.files.info(self.path))["type"] == "file":
                    return {self.path: info}
            raise
        if isinstance(found, list):  # adlfs gives no details of a single object.
            return {self.path: self.files.info(self.path)}
        if not found and self.provider.package == "adlfs":
            self.files.info(self.path.partition("/")[0])  # It lists a missing container as empty.
        return dict(found)

    @contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            # With no cause attached: a provider's error may quote a signed URL.
            raise DownloadFailed(
                f"{self.location} could not be {verb}: {explain_error(error, self.provider)}"
            ) from None


def check_installed(location: Location) -> None:
    """Refuse a bucket whose provider's package is not installed."""
    provider = _provider_of(location)
    if provider.extra and importlib.util.find_spec(provider.package) is None:
        raise InputError(
            f"{location} needs the {provider.extra} extra: "
            f"in trainshed's folder, `pip install -c constraints.txt '.[{provider.extra}]'`."
        )


def explain_error(error: BaseException, provider: Provider) -> str:
    """Return the cause of a provider's error, and the way out."""
    chain = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    kinds = " ".join(kind.__name__ for each in chain for kind in type(each).__mro__)
    status, code = next(filter(any, map(_status_and_code, chain)), (None, None))
    answer = " ".join(str(each) for each in (status, code) if each)
    message = redact(str(error).strip()).partition("\n")[0][:200].rstrip(".")
    if NO_CREDENTIALS.search(kinds) or "Must provide either a connection_string" in message:
        return f"no credentials were found. Set {provider.credentials}."
    if code == "InvalidObjectState":
        return "the object is archived. Restore it first."
    if isinstance(error, FileNotFoundError):
        private = f", or it is private and needs {provider.credentials}" if status == 401 else ""
        return f"there is no such {provider.container}{private}. Check the name, and {provider.endpoint}."
    # gcsfs gives a 403 no type of its own.
    if status in (401, 403) or REFUSED.search(kinds) or message.startswith("Forbidden"):
        return (
            f"the credentials were refused{f' ({answer})' if answer else ''}. They must allow listing and "
            f"reading; check {provider.credentials}."
        )
    if status and status >= 400:
        return f"the server answered {answer}."
    for text, pattern in CAUSES.items():
        if pattern.search(kinds):
            return f"{text}. Check the network, and {provider.endpoint}."
    return f"{type(error).__name__}: {message}."


def _provider_of(location: Location) -> Provider:
    return PROVIDERS[location.text.partition("://")[0]]


def _status_and_code(error: BaseException) -> tuple[int | None, str | None]:
    """Return the HTTP status and the provider's error code, where the error has them."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore's
        metadata, details = response.get("ResponseMetadata", {}), response.get("Error", {})
        return metadata.get("HTTPStatusCode"), details.get("Code")
    status = getattr(response, "status_code", None) or getattr(error, "code", None)
    code = getattr(error, "error_code", None)
    return status if isinstance(status, int) else None, getattr(code, "value", code)


def _parse_object(key: str, info: dict[str, Any]) -> Object:
    def first(*fields: str) -> str:
        return next((str(info[field]) for field in fields if info.get(field)), "")

    modified = first("generation", "LastModified", "last_modified")
    if "blob_id" in info:  # The Hub has no dates, but checksums that a download can be held to.
        version = f"sha256:{info['lfs']['sha256']}" if info.get("lfs") else f"git:{info['blob_id']}"
    else:
        version = first("ETag", "md5Hash", "etag").strip('"') or modified
    encoding = info.get("contentEncoding") or getattr(info.get("content_settings"), "content_encoding", None)
    return Object(key, info["size"], version, modified, bool(encoding))


def _as_folder(location: Location, found: dict[str, dict[str, Any]]) -> Listing:
    """Map keys to the files and folders that a local copy would have."""
    listing = Listing()
    for key, info in sorted(found.items()):
        parts = [part for part in key.removesuffix(HADOOP_MARKER).split("/") if part not in ("", ".")]
        visible = next((place for place, part in enumerate(parts) if is_ignored(part)), len(parts))
        is_folder = key.endswith(("/", HADOOP_MARKER)) or info["type"] != "file"
        if ".." in parts or not _is_valid_path(parts[:visible]):
            listing.unusable.append(key)
            continue
        depth = visible if is_folder else min(visible, len(parts) - 1)
        listing.folders.update("/".join(parts[:end]) for end in range(1, depth + 1))
        if parts and visible == len(parts) and not is_folder:
            if (name := "/".join(parts)) in listing.objects:
                raise InputError(
                    f"{location} holds {listing.objects[name].key} and {key}, which are one name in a "
                    "folder. Rename or delete one."
                )
            listing.objects[name] = _parse_object(key, info)
    for name in sorted(listing.folders & listing.objects.keys()):
        if listing.objects.pop(name).size:  # An empty one is how some tools mark a folder.
            raise InputError(f"{location} uses the name {name} for a file and for a folder. Rename one.")
    return listing


def _is_valid_path(parts: list[str]) -> bool:
    return len(parts) <= MAX_DEPTH and all(
        "\0" not in part and len(part.encode()) <= MAX_NAME_BYTES for part in parts
    )
