"""Starts Prefect's and MLflow's servers on loopback, as children that end with this process."""

import errno
import http.client
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from trainshed.deployments.environment import prefect_home
from trainshed.errors import InputError, RunError
from trainshed.store.addresses import LOOPBACK, loopback_url
from trainshed.store.home import home, log_file
from trainshed.store.locks import lock
from trainshed.tracking.location import database_url
from trainshed.workers.child import Child

START_SECONDS = 180  # The first start migrates a database, and may have to compile Prefect's bytecode.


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
