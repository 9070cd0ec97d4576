"""Finds the model name that a recipe and its overrides give, even where the rest of the config is wrong."""

from contextlib import suppress

from trainshed.config.composition import compose
from trainshed.config.folders import ConfigFolders
from trainshed.config.interpolation import with_values
from trainshed.errors import InputError
from trainshed.gate.names import normalize_name


def model_name(recipe: str, overrides: list[str], config_dir: str | None) -> str | None:
    """Return None for a benchmark. Only the name is resolved: a schedule's variables may be unset here."""
    flow, _, name = recipe.partition("/")
    if flow == "benchmark":
        return None
    typed = {key.strip(" +"): value for key, _, value in (text.partition("=") for text in overrides)}
    naming = [f"{key}={typed[key]}" for key in ("register.name", "search.recipe") if key in typed]
    for attempt in (overrides, naming):
        with suppress(InputError, AttributeError):  # The latter where a section is no mapping.
            config = compose(recipe, attempt, ConfigFolders.including(config_dir), resolve=False)
            if "${" in str(config.get("register", {}).get("name")):
                config = with_values(config, {})
            default = str(config.get("search", {}).get("recipe", name)).removeprefix("train/")
            return normalize_name(str(config.get("register", {}).get("name", default)))
    return normalize_name(typed.get("register.name", name))
