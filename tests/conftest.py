import functools
import http.server
import os
import shutil
import threading

import pytest

from support import Project


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_developers_setup(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("PREFECT_", "MLFLOW_"))]:
            patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect-client")))
        patch.setenv("TRAINSHED_HOME", str(tmp_path_factory.mktemp("session-home")))
        patch.setenv("NO_PROXY", "127.0.0.1")

        from trainshed.deployments.environment import settle_environment

        settle_environment()
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def prefect_url():
    """The one Prefect server of the suite."""
    from trainshed.deployments.servers import bind, prefect_server

    with prefect_server(bind(0), "embedded", lambda: None) as (url, _):
        yield url


@pytest.fixture(scope="session")
def _trained_once(tmp_path_factory, prefect_url):
    root = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAINSHED_HOME", str(root / "home"))
        project = Project(root, prefect_url)
        project.create()
        return root, project.run()


@pytest.fixture
def project(_trained_once, tmp_path, prefect_url):
    """A private copy of a user's project, and of a home in which its recipe has run once."""
    root, summary = _trained_once
    shutil.copytree(root, tmp_path, dirs_exist_ok=True)
    return Project(tmp_path, prefect_url, first=summary)


@pytest.fixture
def heard():
    """The events that the library emits during the test."""
    from trainshed.events import listening

    events = []
    with listening(events.append):
        yield events


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.downloads += 1
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "cut":
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(b"only a few bytes")
        elif fault:
            self.send_error(fault)
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web(tmp_path):
    """A loopback server of `web.folder`. Each item of `web.faults` spoils one download."""
    folder = tmp_path / "www"
    folder.mkdir()
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(_Handler, directory=folder)) as server:
        server.folder, server.faults, server.downloads = folder, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()
