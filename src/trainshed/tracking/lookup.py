"""Finds a registered model by the name that a user types, and loads it."""

import re
from dataclasses import dataclass
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from trainshed.errors import InputError, some_of, suggest
from trainshed.tracking.client import open_client
from trainshed.tracking.location import tracking_uri


@dataclass(frozen=True)
class Registered:
    uri: str

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(Model.load(self.uri).metadata or {})

    def load(self) -> Any:
        return mlflow.pyfunc.load_model(self.uri)


def find_registered(typed: str) -> Registered:
    """NAME is its champion. NAME/VERSION and NAME@ALIAS are as in MLflow."""
    parts = re.fullmatch(r"(?:models:/)?([\w .-]+)(?:/(\d+)|@([\w-]+))?", typed)
    if parts is None:
        raise InputError(f"{typed} does not name a model. Write NAME, NAME/VERSION or NAME@ALIAS.")
    name, alias = parts[1], parts[3] or "champion"
    client = open_client()
    try:
        aliases = client.get_registered_model(name).aliases
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        names = [model.name for model in client.search_registered_models()]
        raise InputError(f"There is no registered model {name}. {suggest(name, names)}") from None
    versions = sorted(
        (int(each.version) for each in client.search_model_versions(f"name = '{name}'")), reverse=True
    )
    version = int(parts[2] or aliases.get(alias, 0))
    if version not in versions:
        others = [*(f"{name}@{each}" for each in aliases), *(f"{name}/{each}" for each in versions)]
        lacking = f"version {parts[2]}" if parts[2] else alias
        raise InputError(f"{name} has no {lacking}. There is: {some_of(others, 5) or 'nothing'}.")
    mlflow.set_tracking_uri(tracking_uri())  # Loading knows no client.
    return Registered(f"models:/{name}/{version}")
