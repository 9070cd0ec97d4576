import functools
import http.server
import os
import shutil
import signal
import tempfile
import threading
from contextlib import ExitStack, nullcontext
from pathlib import Path

import certifi
import pytest

from forking import PRELOADED, address_of, forked_workers, lending
from support import REPOSITORY, STARTUP, Project, free_port, start
from trainshed.deployments.servers import bind, configure_environment, prefect_server
from trainshed.events import listening
from warming import spare_the_disk

SHARED_SERVER = "TRAINSHED_TEST_PREFECT_URL"


def pytest_configure(config):
    spare_the_disk()
    if hasattr(config, "workerinput"):  # One of xdist's processes, which inherits all of this.
        return
    stack = ExitStack()
    config.add_cleanup(stack.close)
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "MLFLOW_"))]:
        del os.environ[name]
    os.environ.update(PREFECT_HOME=str(scratch), TRAINSHED_HOME=str(scratch / "home"), NO_PROXY="127.0.0.1")
    # Children run this checkout, also where the installed trainshed is another one.
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [STARTUP, REPOSITORY / "src"]))
    os.environ["PREFECT_API_SSL_CERT_FILE"] = str(one_certificate(scratch))
    # Started in a script's background, all would inherit an ignored Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    configure_environment()
    if config.getoption("numprocesses"):
        for kind in PRELOADED:  # Else each of xdist's processes would start its own.
            address_of(kind)
        os.environ[SHARED_SERVER], _ = stack.enter_context(start_prefect())


def one_certificate(folder):
    """A run makes seven clients of Prefect's, and each reads all the authorities, even for plain HTTP."""
    file = folder / "authority.pem"
    file.write_text("".join(certifi.contents().partition("-----END CERTIFICATE-----\n")[:2]))
    return file


def start_prefect():
    return prefect_server(bind(0), "embedded", meanwhile=lambda: None)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="module", autouse=True)
def _quick_workers(request):
    """Yields their framework. Not for the tests of the workers themselves, which load none."""
    framework = "torch" if request.path.parent.name == "qa" else "keras"
    if request.path.name in ("test_group.py", "test_worker.py"):
        yield None
    else:
        with forked_workers(framework):
            yield framework


@pytest.fixture
def lent(_quick_workers, tmp_path_factory):
    """The environment in which a process that `start` starts has forks for workers too."""
    folder = tmp_path_factory.mktemp("lent") / "forks"
    with lending(folder, _quick_workers) if _quick_workers else nullcontext({}) as environment:
        yield environment


@pytest.fixture(scope="session")
def prefect_url():
    """The one Prefect server of the suite."""
    with ExitStack() as stack:
        yield os.environ.get(SHARED_SERVER) or stack.enter_context(start_prefect())[0]


@pytest.fixture
def embedded():
    """The environment for a run that starts its own Prefect server, on a database that is already made."""
    database = Path(os.environ["PREFECT_HOME"]) / "home" / "prefect" / "prefect.db"
    database.parent.mkdir(parents=True, exist_ok=True)
    return {
        "PREFECT_API_URL": "",
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{database}",
    }


@pytest.fixture(scope="session")
def _trained_once(tmp_path_factory, prefect_url):
    root = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch, forked_workers():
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


@pytest.fixture
def host(tmp_path_factory, monkeypatch, lent):
    """A `trainshed worker` on loopback, with a home of its own."""
    monkeypatch.setenv("TRAINSHED_CLUSTER_KEY", "a secret for the tests")
    address, its_home = f"127.0.0.1:{free_port()}", tmp_path_factory.mktemp("host")
    with start("worker", address, cwd=its_home, TRAINSHED_HOME=its_home, **lent) as process:
        process.address, process.home = address, its_home
        try:
            assert process.stdout.readline().startswith("Waiting"), process.stderr.read()
            yield process
        finally:
            process.terminate()
