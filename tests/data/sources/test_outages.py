"""A URL whose server has stopped delivering, after a download that worked."""

import http.server
import threading

import pytest

from downloads import CHECKSUM, WHOLE, stored
from support import IMAGES, warnings
from trainshed import InputError
from trainshed.data.sources import urls
from trainshed.problems.images.settings import Data
from trainshed.tasks.download import download
from trainshed.tasks.prepare import prepare

CAUSES = {
    "closed": "was not reached",
    "silent": "did not answer in time",
    **{status: f"answered {status}" for status in (403, 404, 500, 503)},
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        fault = self.server.fault
        if fault == "silent":
            self.rfile.read()  # Until the client gives up.
        elif isinstance(fault, int) or (fault, self.command) == ("no HEAD", "HEAD"):
            self.send_error(fault if isinstance(fault, int) else 403)
        else:
            self.send_response(200)
            self.send_header("ETag", self.server.version)
            self.send_header("Content-Length", len(WHOLE))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(WHOLE)

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(urls, "RETRIES", 0)  # Each waits for seconds.
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:

        def fail(fault):
            server.fault = fault
            if fault == "silent":
                monkeypatch.setattr(urls, "TIMEOUT_SECONDS", 0.1)
                monkeypatch.setattr(urls, "CHECK_TIMEOUT_SECONDS", 0.1)
            if fault == "closed":
                server.shutdown()
                server.server_close()

        server.fault, server.version, server.fail = None, "1", fail
        server.url = f"http://127.0.0.1:{server.server_port}/pets.tar"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("fault", CAUSES)
def test_an_outage_fails_unless_offline_is_set_or_the_url_has_a_checksum(server, heard, fault):
    data, offline = Data(source=server.url), Data(source=server.url, offline=True)
    pinned = Data(source=server.url, sha256=CHECKSUM)
    source, pinned_source = stored(download, data), stored(download, pinned)
    server.fail(fault)

    assert download.is_outdated(None, source, data)
    with pytest.raises(InputError, match=f"pets.tar .*{CAUSES[fault]}.*set data.offline=true"):
        stored(download, data)
    assert not download.is_outdated(None, pinned_source, pinned)
    assert warnings(heard) == ""

    assert download.entry(offline).read() is not None
    assert not download.is_outdated(None, source, offline)
    assert CAUSES[fault] in warnings(heard) and "the last download is used" in warnings(heard)


@pytest.mark.parametrize("fault", [None, "no HEAD"])
def test_offline_still_takes_a_changed_file_from_a_server_that_is_up(server, fault):
    data = Data(source=server.url, offline=True)
    source = stored(download, data)
    server.version, server.fault = "2", fault
    assert download.is_outdated(None, source, data)


def test_offline_needs_an_earlier_download_and_is_not_offered_without_one(server):
    server.fail(503)
    with pytest.raises(InputError, match="finds no earlier download"):
        stored(download, Data(source=server.url, offline=True))
    with pytest.raises(InputError, match=r"to a local copy\.$"):
        stored(download, Data(source=server.url))


def test_offline_is_in_no_cache_key(server):
    source = stored(download, Data(source=server.url))
    assert (
        len({prepare.entry(IMAGES, source, Data(source=server.url, offline=on)).name for on in (True, False)})
        == 1
    )
