"""What Prefect and MLflow must find in the environment before they are imported."""

import os
from contextlib import suppress
from pathlib import Path

from trainshed.store.home import home

QUIET = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",  # They flood stderr when the gate fetches a champion.
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_UV_AUTO_DETECT": "false",  # Else a uv.lock in the current folder is copied into every model.
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def prefect_home() -> Path:
    return home() / "prefect"


def settle_environment() -> None:
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    # Prefect makes its folder on import. One that is already there may hold the user's profiles.
    if "PREFECT_HOME" not in os.environ and not (Path.home() / ".prefect").exists():
        with suppress(OSError):  # A dry run works on a read-only home.
            prefect_home().mkdir(exist_ok=True)
        os.environ["PREFECT_HOME"] = str(prefect_home())
