"""Where MLflow's store and its UI are. Does not import MLflow, which takes seconds."""

import os
from pathlib import Path
from urllib.parse import quote

from trainshed.addresses import MLFLOW_PORT, loopback_url, running_services
from trainshed.cache.home import home
from trainshed.credentials import without_login

# Without it, the UI opens on its view for language models.
TRAINING_VIEW = "?workflowType=machine_learning"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or home_tracking_uri()


def home_tracking_uri() -> str:
    return database_url("sqlite", home() / "mlflow.db")


def database_url(driver: str, file: Path) -> str:
    if not {"%", "?"} & set(str(file)):
        return f"{driver}:///{file}"
    from sqlalchemy import URL  # Slow to import. How it reads those two depends on its version.

    return URL.create(driver, database=str(file)).render_as_string()


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def live_ui() -> str | None:
    """Return the address of MLflow's UI, if one is running."""
    if is_server(tracking_uri()):
        return without_login(tracking_uri())
    services = running_services()
    return services.mlflow if services else None


def run_path(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}{TRAINING_VIEW}"


def model_path(name: str, version: int) -> str:
    return f"#/models/{quote(name)}/versions/{version}{TRAINING_VIEW}"


def run_url(experiment_id: str, run_id: str) -> str:
    """Return the run's page in the UI, or else where `trainshed up` will serve it."""
    return f"{live_ui() or loopback_url(MLFLOW_PORT)}/{run_path(experiment_id, run_id)}"
