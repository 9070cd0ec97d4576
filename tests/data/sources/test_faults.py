"""Transfers that break off and files that change, through the tasks' own work and the real store."""

import http.server
import shutil
import threading
from contextlib import suppress

import numpy as np
import pytest

from downloads import CHECKSUM, WHOLE, stored
from support import IMAGES, warnings, write_classes, write_image
from trainshed import InputError
from trainshed.data.formats.idx import write_idx
from trainshed.data.sources import urls
from trainshed.errors import RunError
from trainshed.events import Progress, listening
from trainshed.problems.images.settings import Data
from trainshed.tasks.download import download
from trainshed.tasks.prepare import prepare


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.send_header("ETag", "always the same")
        if header := self.server.header:
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        with suppress(ConnectionError):
            self.wfile.write(self.server.body)
            while self.server.is_endless:
                self.wfile.write(self.server.body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def served(monkeypatch):
    monkeypatch.setattr(urls, "RETRIES", 0)  # Each waits for seconds.
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:

        def served(name, body, header=None, is_endless=False):
            server.body, server.header, server.is_endless = body, header, is_endless
            return f"http://127.0.0.1:{server.server_port}/{name}"

        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield served
        server.shutdown()


@pytest.mark.parametrize("sha256", [None, CHECKSUM], ids=["no checksum", "checksum"])
@pytest.mark.parametrize("framing", ["length", "chunks", "none"])
def test_a_cut_download_leaves_nothing_and_the_next_one_is_whole(served, home, framing, sha256):
    header = {"length": ("Content-Length", len(WHOLE)), "chunks": ("Transfer-Encoding", "chunked")}.get(
        framing
    )
    start, end = (b"%x\r\n" % len(WHOLE), b"\r\n0\r\n\r\n") if framing == "chunks" else (b"", b"")
    data = Data(source=served("pets", start + WHOLE[:512], header), sha256=sha256)  # After its first file.
    cause = "broke off" if header else "does not have the checksum" if sha256 else "cut short"
    with pytest.raises(InputError, match=f"pets.*{cause}"):
        stored(download, data)
    assert not list(home.glob("cache/download/*"))
    served("pets", start + WHOLE + end, header)
    source = stored(download, data)
    assert (source.files, download.is_outdated(None, source, data)) == (2, None)


def test_a_whole_download_with_another_checksum_leaves_nothing(served, home):
    with pytest.raises(InputError, match="does not have the checksum"):
        stored(download, Data(source=served("pets", WHOLE, ("Content-Length", len(WHOLE))), sha256="0" * 64))
    assert not list(home.glob("cache/download/*"))


def test_a_download_whose_end_cannot_be_told_from_a_cut_is_never_reused(served, heard):
    data = Data(source=served("labels.csv", b"path,label\n1.png,a\n"))
    assert download.is_outdated(None, stored(download, data), data)
    assert "labels.csv came with no length" in warnings(heard)


@pytest.mark.parametrize(
    ("header", "limit", "message"),
    [
        (None, 0.001, "holds at least 1,0.* bytes, past data.max_unpacked_gb=0.001"),
        (("Content-Length", 10**15), 1, "holds at least 1,000,000.0 GB, past data.max_unpacked_gb=1"),
        (("Content-Length", 10**15), 1e9, "needs another 1,000,000.0 GB of disk"),
    ],
)
def test_an_endless_download_is_stopped(served, home, header, limit, message):
    with pytest.raises(InputError, match=f"pets {message}"):
        stored(download, Data(source=served("pets", WHOLE, header, is_endless=True), max_unpacked_gb=limit))
    assert not list(home.glob("cache/download/*"))


@pytest.mark.parametrize("name", ["red/0.png", "red/no-ending", "train-labels-idx1-ubyte"])
@pytest.mark.parametrize("vanishes", [False, True])
def test_a_file_that_changes_after_download_gives_no_prepared_entry(tmp_path, home, name, vanishes):
    photos = write_classes(tmp_path / "photos")
    write_image(photos / "red/no-ending", seed=99)
    if "idx" in name:
        write_idx(photos / "train-images-idx3-ubyte", np.arange(40, dtype=np.uint8).reshape(40, 1, 1))
        write_idx(photos / name, np.arange(40, dtype=np.uint8) % 2)
    data = Data(source=str(photos), image_size=8)
    source = stored(download, data)
    (photos / name).unlink() if vanishes else write_idx(photos / name, np.arange(40, dtype=np.uint8) % 3)
    with pytest.raises(RunError, match=f"{name} changed while the run was reading"):
        stored(prepare, IMAGES, source, data)
    assert not list(home.glob("cache/prepare/*"))


def test_a_source_that_changes_between_its_key_and_its_download_is_not_reused(tmp_path):
    photos = write_classes(tmp_path / "photos", 1)
    data = Data(source=str(photos))

    def arrive(event):
        assert isinstance(event, Progress)
        write_image(photos / "late/1.png")

    with listening(arrive):
        source = stored(download, data)
    shutil.rmtree(photos / "late")
    assert (source.files, source.entry) == (4, download.entry(data).name)
    assert download.is_outdated(None, source, data)
    assert not download.is_outdated(None, stored(download, data), data)


def test_a_new_empty_folder_is_a_reason_to_prepare_again(tmp_path):
    data = Data(source=str(write_classes(tmp_path / "photos", 1)))
    before = prepare.entry(IMAGES, stored(download, data), data).name
    (tmp_path / "photos/pink").mkdir()
    assert prepare.entry(IMAGES, stored(download, data), data).name != before
