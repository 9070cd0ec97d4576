"""hf://datasets/..., against a loopback stand-in for the Hub's calls that list and download."""

import hashlib
import http.server
import json
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from huggingface_hub import constants

from downloads import content
from s3 import serving
from trainshed import InputError
from trainshed.errors import RunError

ADDRESS, TOKEN, PAGE = "hf://datasets/me/pets", "hf_a_fake_token", 2
FILES = {"cat/1.png": b"one", "cat/2.png": b"two", "data/train.parquet": b"large"}


def describe(name, content):
    oid = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
    lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    entry = {"type": "file", "path": name, "size": len(content), "oid": oid}
    return entry | ({"lfs": lfs} if name.endswith(".parquet") else {})


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        _, _, owner, name, *rest = unquote(url.path).removeprefix("/api").split("/", 6)
        action, revision, path = [*rest, *["revision", "main", ""][len(rest) :]]
        if (owner, name) != ("me", "pets") or self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer({}, 401, {"X-Error-Code": "RepoNotFound"})
        if (files := hub.revisions.get(revision)) is None:
            return self.answer({}, 404, {"X-Error-Code": "RevisionNotFound"})
        if action == "revision":
            return self.answer({"id": "me/pets"})
        if action == "resolve":
            hub.downloads.append(path)
            return self.answer(hub.wrong.get(path, files[path]))
        return self.list(files, f"{path}/".lstrip("/"), url.path, parse_qs(url.query))

    def list(self, files, prefix, address, query):
        start, recursive = int(query.get("cursor", [0])[0]), query["recursive"][0]
        below = [name for name in files if name.startswith(prefix)]
        folders = sorted({name.rpartition("/")[0] for name in below if "/" in name.removeprefix(prefix)})
        entries = [{"type": "directory", "path": name, "oid": "0"} for name in folders]
        entries += [describe(name, files[name]) for name in below]
        if recursive.lower() != "true":
            entries = [entry for entry in entries if "/" not in entry["path"].removeprefix(prefix)]
        if not entries:
            return self.answer({}, 404, {"X-Error-Code": "EntryNotFound"})
        if start and self.server.fault:
            return self.answer({}, *self.server.fault)
        link = f'<{self.server.url}{address}?recursive={recursive}&cursor={start + PAGE}>; rel="next"'
        return self.answer(entries[start:][:PAGE], 200, {"Link": link} if entries[start + PAGE :] else {})

    def answer(self, value, status=200, headers=None):
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(status)
        for name, text in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch):
    with serving(Handler) as hub:
        hub.revisions = {"main": FILES | {".gitattributes": b"x"}, "v1": {"cat/1.png": b"old"}}
        hub.downloads, hub.wrong, hub.fault = [], {}, None
        # Both are made from HF_ENDPOINT on import.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield hub


def test_a_data_set_a_folder_a_file_and_a_revision(hub):
    assert content(ADDRESS) == FILES
    assert content(f"{ADDRESS}/cat/") == {"1.png": b"one", "2.png": b"two"}
    assert content(f"{ADDRESS}/data/train.parquet") == {"train.parquet": b"large"}
    assert content(f"{ADDRESS}@v1") == {"cat/1.png": b"old"}


def test_only_changed_files_are_fetched(hub):
    content(ADDRESS)
    hub.downloads.clear()
    hub.revisions["main"] = changed = {"cat/1.png": b"ONE", "data/train.parquet": b"large"}
    assert content(ADDRESS) == changed and hub.downloads == ["cat/1.png"]


@pytest.mark.parametrize("name", ["cat/1.png", "data/train.parquet"])
def test_a_download_is_held_to_its_listed_checksum(hub, name):
    hub.wrong[name] = FILES[name].upper()
    with pytest.raises(RunError, match=f"did not deliver {name}"):
        content(ADDRESS)


@pytest.mark.parametrize("fault", [(403,), (404, {"X-Error-Code": "EntryNotFound"})])
def test_a_listing_that_fails_half_way_is_an_error(hub, fault):
    hub.fault = fault
    with pytest.raises(InputError):
        content(ADDRESS)


def test_what_is_missing_or_private_is_named(hub, monkeypatch):
    for address, cause in {
        f"{ADDRESS}@v9": "no such data set or revision",
        f"{ADDRESS}/dog": "no files",
    }.items():
        with pytest.raises(InputError, match=cause):
            content(address)
    monkeypatch.setenv("HF_TOKEN", "hf_another_token")
    with pytest.raises(InputError, match="or it is private and needs HF_TOKEN"):
        content(ADDRESS)
