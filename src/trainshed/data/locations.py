"""The places that data comes from: a URL, a bucket, a database, a local path, or a library's own data.

This parses what the user typed into a `Location`, and lists the files of a local folder.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Self
from urllib.parse import quote, unquote, urlsplit

from trainshed.cache.home import home
from trainshed.credentials import (
    HIDDEN,
    REFERENCE,
    URL,
    redact_setting,
    slow_digest,
    split_login,
    text_as_typed,
)
from trainshed.data.formats.names import SPLIT_NAMES
from trainshed.data.formats.text import SURROGATE

DIGITS = "sklearn:digits"
NOT_UTF8 = "is not UTF-8, so Prefect and MLflow cannot record it; rename it, or give a link to it"
WORD = re.compile(r"[^\W_]+")
# What readers look for in a file's name: its split, its role and its format.
MEANINGFUL_WORD = re.compile(
    "|".join([*SPLIT_NAMES, r"images|labels|idx\d|ubyte|tar|gz|csv|tsv|(nd)?jsonl?|parquet"]),
    re.IGNORECASE,
)

# What desktops and file systems leave in a folder.
IGNORED_NAMES = {
    *("__macosx", "icon\r", "__pycache__", "@eadir"),
    *("desktop.ini", "thumbs.db", "ehthumbs.db", "$recycle.bin", "system volume information"),
    "lost+found",
}


@dataclass(frozen=True)
class Provider:
    """A cloud store that is read through fsspec."""

    package: str
    extra: str | None  # The extra that installs the package.
    example: str
    credentials: str  # Where to put them, for messages.
    endpoint: str  # What chooses the server, for messages.
    container: str = "bucket"
    max_listed: int | None = None  # Where the package ends a listing, with no error.
    options: dict[str, Any] = field(default_factory=dict)


PROVIDERS = {
    "s3": Provider(
        "s3fs",
        "s3",
        "s3://BUCKET/FOLDER",
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE, or FSSPEC_S3_ANON=true if it is public",
        "AWS_ENDPOINT_URL",
    ),
    "gs": Provider(
        "gcsfs",
        "gcs",
        "gs://BUCKET/FOLDER",
        "GOOGLE_APPLICATION_CREDENTIALS, or `gcloud auth application-default login`",
        "STORAGE_EMULATOR_HOST",
        max_listed=10_000_000,
    ),
    "az": Provider(
        "adlfs",
        "azure",
        "az://CONTAINER/FOLDER",
        "AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME with AZURE_STORAGE_ACCOUNT_KEY "
        "or `az login`",
        "AZURE_STORAGE_ACCOUNT_NAME or AZURE_STORAGE_CONNECTION_STRING",
        container="container",
    ),
    "hf": Provider(
        "huggingface_hub",
        None,
        "hf://datasets/OWNER/NAME[@REVISION][/FOLDER]",
        "HF_TOKEN, or `hf auth login`",
        "HF_ENDPOINT and HF_HUB_OFFLINE",
        container="data set or revision",
        options={"max_workers": 1},  # One recursive listing, and not one for each folder.
    ),
}


@dataclass(frozen=True)
class Location:
    """One place that data comes from, with the setting that names it."""

    kind: Literal["url", "bucket", "database", "path", "digits"]
    text: str
    setting: str
    sha256: str | None
    names_files: bool = False  # A table on this machine, which stands for the files in its rows too.
    offline: bool = False  # Whether the last download may stand in for it.
    query: str = ""  # For a database.

    @classmethod
    def parse(
        cls, text: str, setting: str, sha256: str | None, offline: bool = False, query: str = ""
    ) -> Self:
        if is_database(text) or (query and not URL.match(text)):  # A path with a query is SQLite's.
            url = text if URL.match(text) else f"sqlite:///{quote(text)}"
            return cls("database", url, setting, None, offline=offline, query=query)
        if not URL.match(text):
            return cls("digits" if text == DIGITS else "path", text, setting, sha256)
        # A checksum that is part of the URL goes away with it when a user names another source.
        url, _, attached = text.partition("#sha256=")
        kind: Literal["url", "bucket"] = "bucket" if text.partition("://")[0] in PROVIDERS else "url"
        return cls(kind, url, setting, sha256 or attached.lower() or None, offline=offline)

    @property
    def path(self) -> Path:
        return Path(self.text)

    @property
    def is_folder(self) -> bool:
        return self.kind == "path" and self.path.is_dir()

    @property
    def root(self) -> Path | None:
        """The folder in which its files are read in place, if they are. A copy would double the disk."""
        return self.path.parent if self.names_files else self.path if self.is_folder else None

    @property
    def file_name(self) -> str:
        if self.kind == "database":
            return "query.jsonl"
        path = unquote(urlsplit(self.text).path) if self.kind == "url" else self.text
        name = PurePosixPath(path).name.lstrip(".") or "download"
        if self.kind == "url" and (typed := text_as_typed(self.text)) != self.text:
            return _without_secrets(name, typed)
        return name

    @property
    def shown(self) -> str:
        """Its text with any credentials hidden."""
        return str(redact_setting(self.setting, self.text))

    def __str__(self) -> str:
        return f"{self.setting}={self.shown}"


def normalize(text: str) -> str:
    """Refuse what cannot be fetched, and make a path independent of the current folder."""
    if not text.strip():
        raise ValueError("should name a folder, a file or a URL")
    if text == DIGITS:
        return text
    if url := URL.match(text.strip()):
        if url[1].lower() in ("http", "https"):
            return _escape_url(text.strip())
        if url[1].lower() in PROVIDERS:
            if not is_utf8(text):
                raise ValueError("is not UTF-8")
            return _bucket_address(url[1].lower(), text.strip()[url.end() :])
        if url[1].lower() != "file":
            return _database_address(url[1].lower(), text.strip()[url.end() :])
        text = unquote(urlsplit(text).path)
    path = os.path.abspath(expand_home(text))  # noqa: PTH100 - pathlib's keeps `..`
    if not is_utf8(path):
        raise ValueError(NOT_UTF8)
    try:
        Path(path).exists()
    except OSError as error:
        raise ValueError(f"cannot be looked up ({error.strerror})") from None
    return path


def is_database(text: str) -> bool:
    """Return whether a normalised location is an SQLAlchemy URL."""
    url = URL.match(text)
    return bool(url and url[1] not in ("http", "https", *PROVIDERS))


def is_utf8(text: str) -> bool:
    """Return whether an argument or a file's name was UTF-8. Python reads other bytes as surrogates."""
    return not SURROGATE.search(text)


def expand_home(typed: str | Path) -> Path:
    """Expand a leading `~`."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111 - pathlib's raises on `~name`, if that is no user


def is_ignored(name: str) -> bool:
    return name.startswith(".") or name.lower() in IGNORED_NAMES


def list_files(root: Path) -> list[str]:
    """Return the relative names of the files below `root`. Links are followed, and hidden files left out."""
    return list_tree(root)[0]


def list_tree(root: Path) -> tuple[list[str], list[str]]:
    """Return the files as `list_files` does, and the folders in which nothing is listed."""
    names = sorted(_walk(root, "", {home().resolve()}))
    return [name for name in names if name[-1] != "/"], [name[:-1] for name in names if name[-1] == "/"]


def _bucket_address(scheme: str, path: str) -> str:
    """Return the address in one spelling. The ValueError for a bad one does not quote it."""
    provider, parts = PROVIDERS[scheme], path.rstrip("/").split("/")
    if "?" in path or "@" in parts[0] or ":" in parts[0]:
        raise ValueError(
            f"should be like {provider.example}, with no login, port or query. Credentials go in "
            f"{provider.credentials}; the server is chosen by {provider.endpoint}"
        )
    if not parts[0] or (scheme == "hf" and (parts[0] != "datasets" or len(parts) < 3)):
        raise ValueError(f"should be like {provider.example}")
    return f"{scheme}://{'/'.join(parts)}"


def _database_address(scheme: str, rest: str) -> str:
    """Return the URL as SQLAlchemy reads it. The ValueError for a bad one does not quote it."""
    from sqlalchemy import exc, make_url  # Slow to import, and few runs need it.

    scheme = re.sub(r"^postgres\b", "postgresql", scheme)  # As hosting services write it.
    try:
        make_url(f"{scheme}://").get_dialect()
    except exc.ArgumentError:
        schemes = ", ".join(f"{each}://" for each in PROVIDERS)
        raise ValueError(
            f"{scheme}:// is not supported; give {schemes}, an http(s) URL, an SQLAlchemy URL or a local path"
        ) from None
    if rest.startswith(HIDDEN) or f"?{HIDDEN}" in rest:
        raise ValueError(f"has {HIDDEN} where its login or query was hidden; type that again")
    if scheme.startswith("sqlite"):
        if not rest.startswith("/") or not rest[1:]:
            raise ValueError("should be like sqlite:///shop.db, or sqlite:////data/shop.db from the root")
        return f"{scheme}:///{quote(normalize(unquote(rest[1:].partition('?')[0])))}"
    # Unescaped, the end of a password with an @ would be taken for the host, and shown in an error.
    login, host = split_login(rest)
    url = f"{scheme}://{quote(login, safe=':%')}@{host}" if login else f"{scheme}://{rest}"
    try:
        make_url(url)
    except (exc.ArgumentError, ValueError):
        raise ValueError(f"should be like {scheme}://USER:PASSWORD@HOST:PORT/DATABASE") from None
    return url


def _escape_url(url: str) -> str:
    """Percent-encode a URL's spaces and password, so that it is recognised in any message."""
    scheme, _, rest = url.partition("://")
    if rest.startswith(HIDDEN) or f"?{HIDDEN}" in rest:
        raise ValueError(f"has {HIDDEN} where its login or query was hidden; type that again")
    if rest.count("@") == 1 and not _has_a_host(url):
        login, _, rest = rest.partition("@")
        rest = f"{quote(login, safe=':%')}@{rest}"
    url = re.sub(r"\s", lambda space: quote(space[0]), f"{scheme}://{rest}")
    if not _has_a_host(url):
        raise ValueError("has no valid host and port; in a password, write @ / ? # as %40 %2F %3F %23")
    return url


def _has_a_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0 and not re.search(r":$|\\", parts.netloc)
    except ValueError:
        return False


def _without_secrets(name: str, typed_url: str) -> str:
    """Replace each word that came from the environment by a digest, since a file's name is stored."""
    typed_words = {"download", *WORD.findall(unquote(re.sub(REFERENCE, " ", typed_url)))}
    suffix = PurePosixPath(name).suffix
    ending = suffix if len(suffix) <= len(".json") else ""

    def stored(word: re.Match[str]) -> str:
        is_public = word[0] in typed_words or MEANINGFUL_WORD.fullmatch(word[0])
        return word[0] if is_public else slow_digest(word[0])[:8]

    return WORD.sub(stored, name.removesuffix(ending)) + ending


def _walk(folder: Path, prefix: str, visited: set[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in visited:  # A link back to a parent, or our own home inside the user's folder.
        return
    is_empty = True
    with os.scandir(folder) as items:
        for item in items:
            if is_ignored(item.name):
                continue
            is_empty = False
            if Path(item).is_dir() if item.is_symlink() else item.is_dir():  # Only Path's survives a loop.
                yield from _walk(Path(item.path), f"{prefix}{item.name}/", visited | {real})
            elif item.is_symlink() or item.is_file():  # A broken link is listed, so that it is reported.
                yield prefix + item.name
    if is_empty and prefix:
        yield prefix
