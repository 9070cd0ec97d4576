"""Starts Prefect's and MLflow's servers on loopback, as children that end with this process."""

import errno
import http.client
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from trainshed.addresses import LOOPBACK, loopback_url
from trainshed.cache.home import home, log_file
from trainshed.cache.locks import lock
from trainshed.errors import InputError, RunError
from trainshed.tracking.location import database_url
from trainshed.workers.process import Child

# These turn off the telemetry, downloads and progress bars of MLflow and Prefect.
QUIET_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",  # They flood stderr when the gate fetches a champion.
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_UV_AUTO_DETECT": "false",  # Else a uv.lock in the current folder is copied into every model.
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}
START_TIMEOUT_SECONDS = 180  # The first start migrates a database, and may compile Prefect's bytecode.


def prefect_home() -> Path:
    return home() / "prefect"


def configure_environment() -> None:
    """Set our defaults for MLflow and Prefect. Call this before importing either."""
    for name, value in QUIET_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # Prefect makes its folder on import. One that is already there may hold the user's profiles.
    if "PREFECT_HOME" not in os.environ and not (Path.home() / ".prefect").exists():
        with suppress(OSError):  # A dry run works on a read-only home.
            prefect_home().mkdir(exist_ok=True)
        os.environ["PREFECT_HOME"] = str(prefect_home())


def bind(port: int, flag: str = "") -> socket.socket:
    """Listen on a loopback port, or on any free one for 0. An error names `flag` as the way to change it."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
        raise InputError(f"Port {port} {cause}. Choose another with {flag}.") from None


@contextmanager
def prefect_server(
    listener: socket.socket, mode: Literal["embedded", "full"], meanwhile: Callable[[], object]
) -> Iterator[tuple[str, Child]]:
    """Run Prefect's server, and yield its API URL and process. `meanwhile` is called while it starts."""
    from prefect.settings import get_current_settings  # Prefect reads the environment on import.

    port = listener.getsockname()[1]
    api = f"{loopback_url(port)}/api"
    prefect_home().mkdir(parents=True, exist_ok=True)
    environment = {
        "PREFECT_HOME": str(prefect_home()),
        "PREFECT_API_URL": api,
        "PREFECT_SERVER_UI_API_URL": "/api",
        # Else it writes into site-packages.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(prefect_home() / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(mode == "full"),
        # How soon a run that waits for its deployment's slot asks again.
        "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "5",
    }
    settings = get_current_settings()
    chosen = settings.server.database.connection_url
    # Prefect's default URL holds its home unescaped, so it is replaced.
    if chosen and chosen.get_secret_value() == f"sqlite+aiosqlite:///{settings.home}/prefect.db":
        database = database_url("sqlite+aiosqlite", prefect_home() / "prefect.db")
        environment["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = database
    with ExitStack() as stack:
        with lock("prefect-start"), listener:  # Two starts on one home race in the migrations.
            server = Child(
                "trainshed.deployments.prefect_server",
                str(listener.fileno()),
                mode,
                log=log_file("prefect"),
                environment=environment,
                pass_fds=[listener.fileno()],
            )
            stack.callback(server.stop)
            meanwhile()
            wait_until("Prefect's server", server, lambda: is_healthy(port, "/api/health"))
        yield api, server


def start_mlflow(listener: socket.socket, store: str) -> Child:
    with listener:
        return Child(
            "trainshed.deployments.mlflow_server",
            str(listener.fileno()),
            # An experiment whose artifacts went through the server could not be used while that is down.
            (home() / "artifacts").as_uri(),
            log=log_file("mlflow"),
            environment={"MLFLOW_BACKEND_STORE_URI": store, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            pass_fds=[listener.fileno()],
        )


def wait_until(name: str, child: Child, is_ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while not is_ready():
        if not child.is_running() or time.monotonic() > deadline:
            raise RunError(f"{name} did not start. Its log is {child.log}")
        time.sleep(0.1)


def is_healthy(port: int, path: str) -> bool:
    """Return whether a server on this loopback port answers a GET of `path` with 200."""
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=1)  # Unlike requests, it knows no proxy.
    try:
        connection.request("GET", path)
        return connection.getresponse().status == http.client.OK
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
