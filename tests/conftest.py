"""The suite's environment, and the fixtures that tests in several folders use."""

import os
import pickle
import shutil
import signal
import tempfile
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import certifi
import pytest
from filelock import FileLock

from file_server import file_server
from forking import forked_workers, sharing_forks
from shared_servers import servers_on_demand, wait_for_prefect
from support import REPOSITORY, STARTUP, Project, free_port, start
from trainshed.deployments.servers import configure_environment
from trainshed.events import listening
from warming import spare_the_disk
from wheels import install_wheel

pytest_plugins = ["tiers"]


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
    stack.enter_context(servers_on_demand(scratch))


def one_certificate(folder):
    """A run makes seven clients of Prefect's, and each reads all the authorities, even for plain HTTP."""
    file = folder / "authority.pem"
    file.write_text("".join(certifi.contents().partition("-----END CERTIFICATE-----\n")[:2]))
    return file


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="module")
def framework():
    """The fork server that a module's workers come from. Override it with "torch", or None for no forks."""
    return "keras"


@pytest.fixture(scope="module", autouse=True)
def _forked_workers(framework):
    with forked_workers(framework) if framework else nullcontext():
        yield


@pytest.fixture
def fork_environment(framework, tmp_path_factory, slow_setup):
    """The environment in which a process that `start` starts has forks for workers too."""
    folder = tmp_path_factory.mktemp("shared") / "forks"
    with sharing_forks(folder, framework) if framework else nullcontext({}) as environment:
        yield environment


@pytest.fixture(scope="session")
def prefect_url(slow_setup):
    """The one Prefect server of the suite."""
    return wait_for_prefect()


@pytest.fixture
def embedded(prefect_url):
    """The environment for a run that starts its own Prefect server, on a database that is already made."""
    database = Path(os.environ["PREFECT_HOME"]) / "home" / "prefect" / "prefect.db"
    database.parent.mkdir(parents=True, exist_ok=True)
    return {
        "PREFECT_API_URL": "",
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{database}",
    }


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, worker_id):
    """The folder that holds the temporary folders of all xdist's processes."""
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


@pytest.fixture(scope="session")
def make_once(shared_folder, tmp_path_factory, slow_setup):
    """`make_once(name, make)` returns `make(a new folder)`, which only one of xdist's processes calls."""

    def make_once(name, make):
        result = shared_folder / f"{name}.pickle"
        with FileLock(result.with_suffix(".lock")):
            if not result.exists():
                result.write_bytes(pickle.dumps(make(tmp_path_factory.mktemp(name))))
        return pickle.loads(result.read_bytes())

    return make_once


@pytest.fixture(scope="session")
def installed(make_once):
    """The checkout's wheel, and the folder that it is installed in."""
    return make_once("wheel", install_wheel)


@contextmanager
def working_in(project, patch):
    for name, value in {"TRAINSHED_HOME": str(project.root / "home"), **project.environment}.items():
        patch.setenv(name, value)
    with forked_workers(project.framework):
        yield


@pytest.fixture(scope="session")
def trained(make_once, prefect_url):
    """`trained(a class of project)` returns one whose recipe has run once. Tests change only copies."""

    def trained(project_class):
        def train(root):
            if project_class.builds_on:
                shutil.copytree(trained(project_class.builds_on).root, root, dirs_exist_ok=True)
            project = project_class(root, prefect_url)
            with pytest.MonkeyPatch.context() as patch, working_in(project, patch):
                project.create()
                project.first = project.run()
            return project

        return make_once(f"trained-{project_class.name}", train)

    return trained


@pytest.fixture(scope="module")
def project_class():
    """Override it with one of projects.py for another kind of problem."""
    return Project


@pytest.fixture(scope="module")
def original_project(trained, project_class):
    """What `project` copies. Its wider scope keeps a test's own patches out of the training."""
    return trained(project_class)


@pytest.fixture
def project(original_project, project_class, tmp_path, prefect_url, monkeypatch):
    """A private copy of a user's project, and of a home in which its recipe has run once."""
    shutil.copytree(original_project.root, tmp_path, dirs_exist_ok=True)
    project = project_class(tmp_path, prefect_url, original_project.first)
    with working_in(project, monkeypatch):
        yield project


@pytest.fixture
def heard():
    """The events that the library emits during the test."""
    events = []
    with listening(events.append):
        yield events


@pytest.fixture
def web(tmp_path):
    """A loopback server of `web.folder`. Each item of `web.faults` spoils one download."""
    folder = tmp_path / "www"
    folder.mkdir()
    with file_server(folder) as server:
        yield server


@pytest.fixture
def host(tmp_path_factory, monkeypatch, fork_environment):
    """A `trainshed worker` on loopback, with a home of its own."""
    monkeypatch.setenv("TRAINSHED_CLUSTER_KEY", "a secret for the tests")
    address, its_home = f"127.0.0.1:{free_port()}", tmp_path_factory.mktemp("host")
    with start("worker", address, cwd=its_home, TRAINSHED_HOME=its_home, **fork_environment) as process:
        process.address, process.home = address, its_home
        try:
            assert process.stdout.readline().startswith("Waiting"), process.stderr.read()
            yield process
        finally:
            process.terminate()
