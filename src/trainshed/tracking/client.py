"""Opens MLflow's store."""

import logging
from typing import cast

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
            return cast(MlflowClient, Uninterrupted(MlflowClient(uri)))
        except MlflowException as error:
            raise InputError(redact(f"MLflow cannot open {uri}: {error.message}")) from error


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
