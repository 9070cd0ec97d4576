"""OmegaConf's part: fills in the `${...}` of a composed config, with no Hydra job running."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, cast

from hydra.core.utils import setup_globals
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainshed.config.environment import remember_as_typed
from trainshed.errors import InputError

# The others, such as runtime.output_dir and job.num, belong to a job that Hydra has launched.
HYDRA_KEYS = (
    "runtime.cwd",
    "runtime.choices",
    "runtime.version",
    "runtime.version_base",
    "job.name",
    "job.config_name",
    "job.override_dirname",
    "overrides.task",
)
hydra_is_global = threading.RLock()


def with_values(
    unresolved: dict[str, Any], values: dict[str, Any], now: datetime | None = None
) -> dict[str, Any]:
    """Resolve a composed config, with these values as further overrides."""
    try:
        config = OmegaConf.create({key: section for key, section in unresolved.items() if key != "hydra"})
        for key, value in values.items():
            OmegaConf.update(config, key, value)
        with _resolvers(unresolved["hydra"], now or datetime.now()):
            remember_as_typed(cast(dict[str, Any], OmegaConf.to_container(config)))
            return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise InputError(f"The config cannot be resolved: {one_line(str(error))}") from error


def one_line(message: str) -> str:
    return " ".join(re.sub(r"\s*(object|reference)_type=\w+", "", message).split())


@contextmanager
def _resolvers(node: dict[str, Any], now: datetime) -> Iterator[None]:
    """Stand in for Hydra's two. Its own `hydra` reads HydraConfig, which belongs to the calling program."""

    lacking = []  # OmegaConf would wrap an error in words of its own.

    def look_up(key: str) -> Any:
        if key.startswith("runtime.choices."):
            return node["runtime"]["choices"].get(key.removeprefix("runtime.choices."))
        if key not in HYDRA_KEYS:
            lacking.append(key)
            return None
        section, name = key.split(".")
        return node[section][name]

    with hydra_is_global:
        OmegaConf.register_new_resolver("hydra", look_up, replace=True)
        OmegaConf.register_new_resolver("now", lambda pattern: now.strftime(pattern), replace=True)
        try:
            yield
        finally:
            setup_globals()
    if lacking:
        raise InputError(
            f"${{hydra:{lacking[0]}}} has no value, since trainshed starts no Hydra job and has no output "
            f"folder. These have one: {', '.join(HYDRA_KEYS)}."
        )
