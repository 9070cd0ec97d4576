"""One place that data comes from: a URL, a local path, or data that ships inside a library."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, Self
from urllib.parse import unquote, urlsplit

DIGITS = "sklearn:digits"
URL = re.compile(r"([a-z][a-z0-9+.-]*)://", re.IGNORECASE)
LOGIN = re.compile(r"(?<=://)[^/\s]*@")


def normalize(text: str) -> str:
    """Refuse what cannot be fetched, and make a path independent of the current folder."""
    if not text.strip():
        raise ValueError("should name a folder, a file or a URL")
    if text == DIGITS:
        return text
    if url := URL.match(text):
        if url[1].lower() in ("http", "https"):
            return text
        if url[1].lower() != "file":
            raise ValueError(f"{url[0]} is not supported; give an http(s) URL or a local path")
        text = unquote(urlsplit(text).path)
    return os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111 - pathlib's raise on `~name`


def redact(text: str) -> str:
    """Hide the places in any URL where credentials travel: before the host, and in the query."""
    text = LOGIN.sub("***@", text)
    return re.sub(r"(https?://[^\s?#]*\?)[^\s#'\"]*", r"\1***", text, flags=re.IGNORECASE)


def without_login(url: str) -> str:
    return LOGIN.sub("", url).rstrip("/")


@dataclass(frozen=True)
class Location:
    kind: Literal["url", "path", "digits"]
    text: str
    setting: str
    sha256: str | None
    names_files: bool = False  # A table on this machine, which stands for the files in its rows too.

    @classmethod
    def parse(cls, text: str, setting: str, sha256: str | None) -> Self:
        if not URL.match(text):
            return cls("digits" if text == DIGITS else "path", text, setting, sha256)
        # A checksum that is part of the URL goes away with it when a user names another source.
        url, _, attached = text.partition("#sha256=")
        return cls("url", url, setting, sha256 or attached.lower() or None)

    @property
    def path(self) -> Path:
        return Path(self.text)

    @property
    def is_folder(self) -> bool:
        return self.kind == "path" and self.path.is_dir()

    @property
    def root(self) -> Path | None:
        """Where its files are read, if that is where they lie: a copy would double the disk."""
        return self.path.parent if self.names_files else self.path if self.is_folder else None

    @property
    def file_name(self) -> str:
        path = unquote(urlsplit(self.text).path) if self.kind == "url" else self.text
        return PurePosixPath(path).name.lstrip(".") or "download"

    def __str__(self) -> str:
        return f"{self.setting}={redact(self.text)}"
