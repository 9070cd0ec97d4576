"""Finds a registered model by the name that a user types."""

import re

from mlflow.exceptions import MlflowException

from trainshed.errors import InputError, some_of, suggest
from trainshed.gate.names import fits_in_a_uri, normalize_name
from trainshed.tracking.client import all_pages, open_client
from trainshed.tracking.registry import Registry


def all_registries() -> list[Registry]:
    client = open_client()
    names = sorted(model.name for model in all_pages(client.search_registered_models))
    return [Registry(client, name) for name in names if fits_in_a_uri(name)]


def find_registry(name: str) -> Registry:
    # As it is typed first: another tool may have registered it with its accents apart.
    for spelling in dict.fromkeys([name, normalize_name(name)] if fits_in_a_uri(name) else []):
        registry = Registry(open_client(), spelling)
        try:
            registry.aliases()
            return registry
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
    names = [each.name for each in all_registries()]
    raise InputError(f"There is no registered model {name}. {suggest(name, names)}")


def find_version(registry: Registry, wanted: str) -> int:
    """By its number, or by an alias."""
    wanted = re.sub(r"^v(?=\d+$)", "", wanted)  # MLflow allows no such alias.
    aliases, versions = registry.aliases(), [version.number for version in reversed(registry.versions())]
    version = int(wanted) if wanted.isdecimal() else aliases.get(wanted, 0)
    if version not in versions:
        name = registry.name
        others = [*(f"{name}@{each}" for each in aliases), *(f"{name}/{each}" for each in versions)]
        lacking = f"version {wanted}" if wanted.isdecimal() else wanted
        raise InputError(f"{name} has no {lacking}. There is: {some_of(others, 5) or 'nothing'}.")
    return version


def find_registered(typed: str) -> tuple[Registry, int]:
    """NAME is its champion. NAME/VERSION and NAME@ALIAS are as in MLflow."""
    parts = re.fullmatch(r"(?:models:/)?([^/@]+)(?:/(\d+)|@([\w-]+))?", typed)
    if parts is None or not fits_in_a_uri(parts[1]):
        raise InputError(f"{typed} does not name a model. Write NAME, NAME/VERSION or NAME@ALIAS.")
    registry = find_registry(parts[1])
    return registry, find_version(registry, parts[2] or parts[3] or "champion")
