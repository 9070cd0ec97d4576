"""Training jobs as cached, resumable pipelines on Hydra, Prefect and MLflow."""

from trainshed.api import run
from trainshed.errors import InputError, RunError

__all__ = ["InputError", "RunError", "run"]
