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

from trainshed.cache.addresses import LOOPBACK, loopback_url
from trainshed.cache.home import home, log_file
from trainshed.cache.locks import lock
from trainshed.errors import InputError, RunError
from trainshed.tracking.location import database_url
from trainshed.workers.process import Child

QUIET = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",  # They flood stderr when the gate fetches a champion.
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_UV_AUTO_DETECT": "false",  # Else a uv.lock in the current folder is copied into every model.
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}

START_SECONDS = 180  # The first start migrates a database, and may have to compile Prefect's bytecode.


def prefect_home() -> Path:
    return home() / "prefect"


def configure_environment() -> None:
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    # Prefect makes its folder on import. One that is already there may hold the user's profiles.
    if "PREFECT_HOME" not in os.environ and not (Path.home() / ".prefect").exists():
        with suppress(OSError):  # A dry run works on a read-only home.
            prefect_home().mkdir(exist_ok=True)
        os.environ["PREFECT_HOME"] = str(prefect_home())


def bind(port: int, flag: str = "") -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
        raise InputError(f"Port {port} {cause}. Choose another with {flag}.") from None


@contextmanager
def prefect_server(
    listener: socket.socket, mode: Literal["embedded", "full"], meanwhile: Callable[[], object]
) -> Iterator[tuple[str, Child]]:
    """Yields the API's URL and the process. `meanwhile` is called while the server starts."""
    from prefect.settings import get_current_settings  # Only once the environment is settled.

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
    database = database_url("sqlite+aiosqlite", prefect_home() / "prefect.db")
    chosen = get_current_settings().server.database.connection_url
    # Prefect's default puts its home into a URL unescaped.
    if (
        chosen
        and chosen.get_secret_value() == f"sqlite+aiosqlite:///{get_current_settings().home}/prefect.db"
    ):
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
            wait_until("Prefect's server", server, lambda: answers(port, "/api/health"))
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
    deadline = time.monotonic() + START_SECONDS
    while not is_ready():
        if not child.is_running() or time.monotonic() > deadline:
            raise RunError(f"{name} did not start. Its log is {child.log}")
        time.sleep(0.1)


def answers(port: int, path: str) -> bool:
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=1)  # Unlike requests, it knows no proxy.
    try:
        connection.request("GET", path)
        return connection.getresponse().status == http.client.OK
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
