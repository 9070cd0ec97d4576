"""Opens MLflow's store."""

import functools
import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, cast

import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from trainshed.errors import InputError
from trainshed.sources.locations import redact
from trainshed.store.home import home
from trainshed.store.locks import lock
from trainshed.tracking.location import is_server, tracking_uri
from trainshed.tracking.uninterrupted import Uninterrupted

DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def open_client(uri: str | None = None) -> MlflowClient:
    uri = uri or tracking_uri()
    for chatty in ("mlflow", "alembic"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    if is_server(uri):
        _check_reachable(uri)
    # Two processes that create one SQLite store at once crash.
    with lock("mlflow"):
        try:
            client = cast(MlflowClient, Uninterrupted(_RefusalsExplained(MlflowClient(uri))))
        except MlflowException as error:
            raise InputError(redact(f"MLflow cannot open {uri}: {error.message}")) from error
    if is_server(uri):
        client.search_experiments(max_results=1)  # Unlike the health check, it needs the login.
    return client


def experiment_id(client: MlflowClient, name: str) -> str:
    with lock("mlflow"):
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            # A server places artifacts itself. A bare database would put them in ./mlruns.
            place = (
                (home() / "artifacts" / name).as_uri() if client.tracking_uri.startswith(DATABASES) else None
            )
            return client.create_experiment(
                name, place, tags={"mlflow.experimentKind": "custom_model_development"}
            )
        if experiment.lifecycle_stage == "deleted":  # Its name stays taken.
            client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)


class _RefusalsExplained:
    """A server's 401 or 403 can meet any call, and is the user's to mend."""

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
            raise


def _check_reachable(uri: str) -> None:
    """MLflow's own client would retry for minutes."""
    try:
        requests.get(f"{uri.rstrip('/')}/health", timeout=10)
    except requests.exceptions.SSLError:
        pass  # Something answers, and MLflow has certificate settings of its own.
    except requests.RequestException:
        raise InputError(
            f"MLflow does not answer at {redact(uri)}. Start it, or unset MLFLOW_TRACKING_URI."
        ) from None
