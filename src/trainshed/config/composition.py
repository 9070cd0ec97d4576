"""Hydra's part: a recipe and its overrides become one plain dictionary."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainshed.config.environment import remember_as_typed
from trainshed.config.folders import ConfigFolders
from trainshed.config.overrides import Override, read_override
from trainshed.errors import InputError, suggest

ROOT = "trainshed_root"
_hydra_is_global = threading.Lock()


def compose(
    recipe: str, texts: Sequence[str], folders: ConfigFolders, resolve: bool = True
) -> dict[str, Any]:
    folders.check_recipe(recipe)
    overrides = [read_override(text) for text in texts]
    choices = [override for override in overrides if is_choice(override.key, folders)]
    values = [override for override in overrides if override not in choices]
    with _hydra_over(folders, recipe, _recipe_beneath(recipe, values, folders)):
        spelled = _spell_choices(choices, folders)
        known = _resolved(hydra.compose(ROOT, spelled), resolve=False) if values else {}
        return _resolved(
            hydra.compose(ROOT, spelled + [_spell_value(value, known) for value in values]), resolve
        )


def with_values(unresolved: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """What `compose` would give with these as further overrides."""
    config = OmegaConf.create(unresolved)
    try:
        for key, value in values.items():
            OmegaConf.update(config, key, value)
        return _resolved(config)
    except OmegaConfBaseException as error:
        raise InputError(_one_line(error)) from error


def is_choice(key: str, folders: ConfigFolders) -> bool:
    """Whether the key is a group's, as in model=mlp."""
    return "." not in key and bool(folders.options(key))


def _recipe_beneath(recipe: str, values: list[Override], folders: ConfigFolders) -> str | None:
    """The train recipe that another flow's recipe works on, which it names as `FLOW.recipe`."""
    flow = recipe.partition("/")[0]
    if flow in ("train", "finetune"):
        return None
    typed = [_spell_value(value, {}) for value in values if value.key == f"{flow}.recipe"]

    def name_over(stand_in: str | None) -> Any:
        with _hydra_over(folders, recipe, stand_in):
            return OmegaConf.select(hydra.compose(ROOT, typed), f"{flow}.recipe")

    try:
        named = name_over(None)
    except InputError as error:
        if "Could not override" not in str(error):
            raise
        named = name_over("train/digits")  # An `override /model` needs some model beneath it.
    if named is None:
        return None
    beneath = str(named) if "/" in str(named) else f"train/{named}"
    if not beneath.startswith("train/"):
        raise InputError(f"{flow}.recipe={named} should name a train recipe, such as train/mnist.")
    folders.check_recipe(beneath)
    return beneath


def _spell_choices(choices: list[Override], folders: ConfigFolders) -> list[str]:
    """`model=mlp` works whether or not the recipe chose a model."""
    if not choices:
        return []
    chosen = hydra.compose(ROOT, return_hydra_config=True).hydra.runtime.choices
    spelled = {}
    for choice in choices:
        options = folders.options(choice.key)
        if choice.prefix != "~" and choice.value not in options:
            own = folders.where_own(f"{choice.key}/{choice.value}")
            hint = suggest(choice.value or "", options, otherwise=own)
            raise InputError(f"There is no {choice.key}={choice.value}. {hint}")
        spelled[choice.key] = choice.spelled(
            "~" if choice.prefix == "~" else "" if choice.key in chosen else "+"
        )
    return list(spelled.values())


def _spell_value(override: Override, known: dict[str, Any]) -> str:
    section, dot, _ = override.key.partition(".")
    if dot and isinstance(text := known.get(section), str) and not text.startswith("${"):
        # Hydra would put the override in its place, and the mistake would go unseen.
        raise InputError(f"The recipe's {section} should hold settings, but is the text {text!r}.")
    # A model's options are those in its YAML. Other keys need be in no YAML: their types know the defaults.
    if dot and section == "model" and not override.prefix:
        options = known.get("model") or {}
        if (name := override.key.split(".")[1]) not in options:
            hint = suggest(name, [option for option in options if not option.startswith("_")], "model.")
            raise InputError(f"{override.key} is not a setting of this model. {hint}")
    return override.spelled("~" if override.prefix == "~" else "++")


def _resolved(config: DictConfig, resolve: bool = True) -> dict[str, Any]:
    if resolve:
        remember_as_typed(_resolved(config, resolve=False))
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve))


@contextmanager
def _hydra_over(folders: ConfigFolders, recipe: str, beneath: str | None = None) -> Iterator[None]:
    first, *rest = folders.search_path
    layers = [name.split("/") for name in (beneath, recipe) if name]
    root = {
        "defaults": ["_self_", *({f"recipe/{flow}@_global_": name} for flow, name in layers)],
        "hydra": {"searchpath": [f"file://{folder}" for folder in rest]},
    }
    with _hydra_is_global:
        ConfigStore.instance().store(ROOT, root)
        callers_hydra = GlobalHydra.instance().hydra  # The caller may be a Hydra program itself.
        GlobalHydra.instance().clear()
        try:
            with hydra.initialize_config_dir(str(first), version_base="1.3"):
                yield
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            hint = suggest(name, folders.options(group))
            if group.startswith(tuple(f"recipe/{flow}/" for flow, _ in layers)):
                hint = f"Write `/{group.rpartition('/')[2]}: {name}`, with the slash."
            raise InputError(f"{recipe} asks for {group}: {name}, which does not exist. {hint}") from error
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, OSError, ValueError) as error:
            if beneath and (twice := re.match(r"Multiple values for (\w+)", str(error))):
                way_out = (
                    "benchmark/strategies takes any recipe, and strategy=NAME for each count of devices."
                    if recipe == "benchmark/towers"
                    else f"In {recipe}, write `override /{twice[1]}: NAME`."
                )
                raise InputError(
                    f"{recipe} chooses its own {twice[1]}, and so does {beneath}. {way_out}"
                ) from error
            whole = f"{recipe} over {beneath}" if beneath else recipe
            raise InputError(f"The config of {whole} cannot be composed: {_one_line(error)}") from error
        finally:
            GlobalHydra.instance().hydra = callers_hydra


def _one_line(error: BaseException) -> str:
    text = f"{error} {error.__cause__ or ''}" if isinstance(error, HydraException) else str(error)
    return " ".join(re.sub(r"\s*(object|reference)_type=\w+", "", text).split())
