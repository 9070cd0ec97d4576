"""Opens MLflow's store, explains its errors, and repairs its artifact paths after the home has moved."""

import functools
import itertools
import logging
import os
import shutil
import sqlite3
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import closing
from http import HTTPStatus
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

import requests
import sqlalchemy
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from trainshed.addresses import store_served_at
from trainshed.cache.home import home
from trainshed.cache.locks import lock
from trainshed.credentials import redact, without_login
from trainshed.errors import InputError, Outage
from trainshed.tracking.location import database_url, home_tracking_uri, is_server, tracking_uri
from trainshed.tracking.retries import Retrier, call_in_thread

ADDRESS_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
SQLITE_BUSY_SECONDS = 60

DATABASE_SERVERS = ("postgresql", "mysql", "mssql")
DATABASES = ("sqlite", *DATABASE_SERVERS)
SECONDS_TO_ANSWER = 10
# The last two print a traceback or a URL for each try that fails.
LOG_LEVELS = {
    "mlflow": logging.WARNING,
    "alembic": logging.WARNING,
    "mlflow.store.db.utils": logging.CRITICAL,
    "urllib3.connectionpool": logging.ERROR,
}


def open_client(uri: str | None = None) -> MlflowClient:
    """Return a client that retries through an outage. Creates the home's database on first use."""
    uri = uri or tracking_uri()
    for name, level in LOG_LEVELS.items():
        logging.getLogger(name).setLevel(level)
    # MLflow's own pauses double, up to two minutes, and so would sleep through the end of an outage.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    if is_server(uri) or uri.startswith(DATABASE_SERVERS):
        _check_reachable(uri)
    try:
        with lock("mlflow"):  # Two processes that create one SQLite store at once crash.
            if uri == home_tracking_uri():
                _create_atomically(home() / "mlflow.db")
            client = _ErrorTranslator(MlflowClient(uri))
            if uri.startswith("sqlite") and (home() / "mlflow.db").exists():  # However the user spells it.
                relocate_artifacts(home() / "mlflow.db", home() / "artifacts")
        if is_server(uri):
            client.search_experiments(max_results=1)  # Unlike the health check, it needs the login.
    except (MlflowException, sqlalchemy.exc.DatabaseError, sqlite3.Error) as error:
        cause = str(error).splitlines()[0].partition(". Response body")[0]
        raise InputError(redact(f"MLflow cannot open {uri}: {cause}")) from error
    return cast(MlflowClient, Retrier(client, f"MLflow at {redact(uri)}"))


def mlflow_store_name(client: MlflowClient) -> str:
    """Return the name of the client's store, under which its run markers are kept."""
    if client.tracking_uri == home_tracking_uri():
        return "MLflow of this home"
    address = without_login(client.tracking_uri)
    return store_served_at(address) or f"MLflow at {address}"


def experiment_id(client: MlflowClient, name: str) -> str:
    """Return the experiment's id, after creating or restoring it if need be."""
    with lock("mlflow"):
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            # A server places artifacts itself. A bare database would put them in ./mlruns.
            is_database = client.tracking_uri.startswith(DATABASES)
            location = (home() / "artifacts" / name).as_uri() if is_database else None
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return client.create_experiment(name, location, tags=tags)
        if experiment.lifecycle_stage == "deleted":  # Its name stays taken.
            client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)


def all_pages(search: Callable[..., Any], condition: str | None = None) -> Iterator[Any]:
    """Yield every result of one of MLflow's paged searches."""
    page = search(filter_string=condition)
    yield from page
    while page.token:
        page = search(filter_string=condition, page_token=page.token)
        yield from page


def relocate_artifacts(database: Path, artifacts: Path) -> None:
    """Point the database at `artifacts` after the home was moved or copied, in one transaction."""
    with closing(sqlite3.connect(database, SQLITE_BUSY_SECONDS)) as connection:
        old_addresses = _old_addresses(connection, artifacts)
        for old in old_addresses:
            _copy_left_behind(connection, old, artifacts)
        with connection:
            for old, (table, column) in itertools.product(old_addresses, ADDRESS_COLUMNS):
                connection.execute(
                    f"UPDATE {table} SET {column} = ? || substr({column}, ?) WHERE instr({column}, ?) = 1",
                    (f"{artifacts.as_uri()}/", len(old) + 1, old),
                )


def _old_addresses(connection: sqlite3.Connection, artifacts: Path) -> set[str]:
    """Return where `artifacts` used to be. An experiment with no folder in it lies elsewhere on purpose."""
    found = set()
    for (address,) in connection.execute("SELECT artifact_location FROM experiments"):
        home, separator, name = address.rpartition(f"/{artifacts.name}/")
        if home.startswith("file://") and (artifacts / unquote(name)).is_dir():
            found.add(home + separator)
    return found - {f"{artifacts.as_uri()}/"}


def _copy_left_behind(connection: sqlite3.Connection, old: str, artifacts: Path) -> None:
    """Copy in the runs and models that were written to the old place after the home had left it."""
    query = "SELECT artifact_uri FROM runs UNION SELECT artifact_location FROM logged_models"
    for (address,) in connection.execute(query).fetchall():
        if address.startswith(old):
            there = Path(unquote(address.removeprefix("file://")))
            here = artifacts / unquote(address.removeprefix(old))
            if not here.exists() and os.access(there, os.R_OK):
                shutil.copytree(there, here.with_suffix(".partial"), dirs_exist_ok=True).rename(here)


def _create_atomically(database: Path) -> None:
    """Create the database under another name. MLflow's migrations are not atomic, so a kill would ruin it."""
    if os.path.lexists(database):
        return
    for left_by_a_kill in database.parent.glob(f".{database.name}.*"):
        left_by_a_kill.unlink()
    temporary = database.with_name(f".{database.name}.{uuid.uuid4().hex}")  # MLflow remembers each name.
    MlflowClient(database_url("sqlite", temporary))
    temporary.rename(database)


class _ErrorTranslator:
    """Wraps a client to explain a 401, a 403 or a deleted run. Any call can meet them."""

    def __init__(self, client: MlflowClient) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._client, name)
        return functools.partial(self._call, member) if callable(member) else member

    def _call(self, method: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except MlflowException as error:
            server = f"MLflow at {redact(self._client.tracking_uri)}"
            if error.get_http_status_code() == HTTPStatus.UNAUTHORIZED:
                raise InputError(
                    f"{server} refuses the login, or got none. "
                    "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
                ) from None
            if error.get_http_status_code() == HTTPStatus.FORBIDDEN:
                raise InputError(
                    f"{server} does not allow this user to {method.__name__.replace('_', ' ')}. "
                    "Ask its admin for permission on the experiment or the model."
                ) from None
            if "must be in the 'active' state" in error.message:
                raise Outage(
                    f"This run or its experiment has been deleted in {server}. Finished tasks are in "
                    "the cache, and the same command logs and registers them in a new run."
                ) from None
            raise


def _check_reachable(uri: str) -> None:
    """Fail within seconds if the store does not answer. MLflow's own client would retry for minutes."""
    probe = call_in_thread(functools.partial(_responds, uri))
    if not wait([probe], SECONDS_TO_ANSWER).done or not probe.result():
        raise InputError(f"MLflow does not answer at {redact(uri)}. Start it, or unset MLFLOW_TRACKING_URI.")


def _responds(uri: str) -> bool:
    try:
        if is_server(uri):
            health = requests.get(f"{uri.rstrip('/')}/health", timeout=SECONDS_TO_ANSWER)
            return health.status_code < HTTPStatus.INTERNAL_SERVER_ERROR
        sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
    except requests.exceptions.SSLError:
        pass  # Something answers, and MLflow has certificate settings of its own.
    except requests.RequestException:
        return False
    except ModuleNotFoundError as error:
        raise InputError(f"MLflow needs the driver {error.name} for {redact(uri)}. Install it.") from None
    except sqlalchemy.exc.SQLAlchemyError as error:
        raise InputError(redact(f"MLflow cannot open {uri}: {str(error).splitlines()[0]}")) from None
    return True
