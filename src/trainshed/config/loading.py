"""From a recipe's name and overrides to its typed config."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.config.composition import compose
from trainshed.config.folders import ConfigFolders
from trainshed.config.schema import Config, typed_config
from trainshed.config.search import Search
from trainshed.errors import InputError
from trainshed.sources.credentials import hiding_credentials


@hiding_credentials()
def load_config(
    recipe: str, overrides: Sequence[str] | None = None, config_dir: str | Path | None = None
) -> Config:
    folders = ConfigFolders.including(config_dir)
    if isinstance(overrides, str):
        raise InputError(f"Overrides come as a list, such as [{overrides!r}].")
    typed = overrides or []
    if recipe.startswith("search/"):
        return Search(recipe, typed, folders).as_config()
    return typed_config(recipe, compose(recipe, typed, folders), folders, typed)
