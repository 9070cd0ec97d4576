"""Composes a recipe and its overrides into one plain dictionary, with Hydra."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import setup_globals
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainshed.config.environment import remember_as_typed
from trainshed.config.folders import ConfigFolders
from trainshed.config.overrides import Override, read_override, redact_override
from trainshed.errors import InputError, suggest
from trainshed.gate.names import normalize_name

# What `${hydra:KEY}` can read. Other keys, such as runtime.output_dir, need a job that Hydra has launched.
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
ROOT = "trainshed_root"  # The generated top-level config, whose defaults list names the recipes.

_hydra_lock = threading.RLock()  # Hydra's state and OmegaConf's resolvers are global.


def compose(
    recipe: str, texts: Sequence[str], folders: ConfigFolders, resolve: bool = True
) -> dict[str, Any]:
    """Return the recipe's config with the overrides in `texts` applied.

    With `resolve=False` the interpolations and the `hydra` section stay, for `resolve_with`.
    """
    folders.check_recipe(recipe)
    overrides = [read_override(text) for text in texts]
    choices = [override for override in overrides if is_group(override.key, folders)]
    values = [override for override in overrides if override not in choices]
    with _hydra_for(folders, recipe, _base_recipe(recipe, values, folders)):
        groups = _group_overrides(choices, folders)
        known = _composed(groups) if values else {}
        config = _composed(groups + [_value_override(value, known) for value in values])
    # Record the overrides as they were typed, and not as they were rewritten for Hydra.
    typed = config["hydra"]["overrides"]["task"] = list(map(redact_override, texts))
    config["hydra"]["job"] |= {"config_name": recipe, "override_dirname": ",".join(sorted(typed))}
    return resolve_with(config, {}) if resolve else config


def resolve_with(
    unresolved: dict[str, Any], values: dict[str, Any], now: datetime | None = None
) -> dict[str, Any]:
    """Resolve a composed config's interpolations, with these values as further overrides."""
    try:
        config = OmegaConf.create({key: section for key, section in unresolved.items() if key != "hydra"})
        for key, value in values.items():
            OmegaConf.update(config, key, value)
        with _resolvers(unresolved["hydra"], now or datetime.now()):
            remember_as_typed(cast(dict[str, Any], OmegaConf.to_container(config)))
            return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise InputError(f"The config cannot be resolved: {_one_line(str(error))}") from error


def is_group(key: str, folders: ConfigFolders) -> bool:
    """Return whether the key names a config group, as in model=mlp."""
    return "." not in key and bool(folders.options(key))


def model_name(recipe: str, overrides: list[str], config_dir: str | None) -> str | None:
    """Return the name of the model that a run would register, or None for a benchmark.

    Only the name is resolved, since a schedule's environment variables may be unset here.
    """
    flow, _, name = recipe.partition("/")
    if flow == "benchmark":
        return None
    typed = {key.strip(" +"): value for key, _, value in (text.partition("=") for text in overrides)}
    naming = [f"{key}={typed[key]}" for key in ("register.name", "search.recipe") if key in typed]
    for attempt in (overrides, naming):
        with suppress(InputError, AttributeError):  # The latter comes from a section that is not a mapping.
            config = compose(recipe, attempt, ConfigFolders.from_config_dir(config_dir), resolve=False)
            if "${" in str(config.get("register", {}).get("name")):
                config = resolve_with(config, {})
            default = str(config.get("search", {}).get("recipe", name)).rpartition("/")[2]
            return normalize_name(str(config.get("register", {}).get("name", default)))
    return normalize_name(typed.get("register.name", name))


def _base_recipe(recipe: str, values: list[Override], folders: ConfigFolders) -> str | None:
    """Return the train recipe that a search or a benchmark builds on, which it names as `FLOW.recipe`."""
    flow = recipe.partition("/")[0]
    if flow in ("train", "finetune"):
        return None
    typed = [_value_override(value, {}) for value in values if value.key == f"{flow}.recipe"]

    def named_and_chosen() -> tuple[Any, list[str]]:
        config = hydra.compose(ROOT, typed, return_hydra_config=True)
        return OmegaConf.select(config, f"{flow}.recipe"), _groups_in(config)

    with _hydra_for(folders, recipe):
        try:
            named, own = named_and_chosen()
        except MissingConfigException:
            raise
        except ConfigCompositionException:  # An `override /model` needs a base recipe that has a model.
            with _hydra_for(folders, recipe, "train/digits"):
                named, own = named_and_chosen()[0], []
    if named is None:
        return None
    base = str(named) if "/" in str(named) else f"train/{named}"
    if not base.startswith(("train/", "finetune/")):
        raise InputError(
            f"{flow}.recipe={named} should name a train or finetune recipe, such as train/mnist."
        )
    folders.check_recipe(base)
    with _hydra_for(folders, base):
        theirs = _groups_in(_composed([])) if own else []
    if twice := [group for group in own if group in theirs]:
        advice = (
            "benchmark/strategies takes any recipe, and strategy=NAME for each count of devices."
            if recipe == "benchmark/towers"
            else f"In {recipe}, write `override /{twice[0]}: NAME`."
        )
        raise InputError(f"{recipe} chooses its own {' and '.join(twice)}, and so does {base}. {advice}")
    return base


def _group_overrides(choices: list[Override], folders: ConfigFolders) -> list[str]:
    """Rewrite group choices for Hydra, so that `model=mlp` works whether or not the recipe chose a model."""
    if not choices:
        return []
    chosen = _groups_in(_composed([]))
    overrides = {}
    for choice in choices:
        options = folders.options(choice.key)
        if choice.prefix != "~" and choice.value not in options:
            own = folders.hint_for_own(f"{choice.key}/{choice.value}")
            hint = suggest(choice.value or "", options, otherwise=own)
            raise InputError(f"There is no {choice.key}={choice.value}. {hint}")
        if choice.prefix == "~":
            overrides[choice.key] = choice.with_prefix("~")
        else:
            overrides[choice.key] = choice.with_prefix("" if choice.key in chosen else "+")
    return list(overrides.values())


def _value_override(override: Override, known: dict[str, Any]) -> str:
    """Check a value's override against the config so far, and rewrite it for Hydra."""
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
    return override.with_prefix("~" if override.prefix == "~" else "++")


def _composed(overrides: list[str]) -> dict[str, Any]:
    config = hydra.compose(ROOT, overrides, return_hydra_config=True)
    return cast(dict[str, Any], OmegaConf.to_container(config))


def _groups_in(config: Any) -> list[str]:
    return [key for key in config["hydra"]["runtime"]["choices"] if not key.startswith(("hydra/", "recipe/"))]


@contextmanager
def _hydra_for(folders: ConfigFolders, recipe: str, base: str | None = None) -> Iterator[None]:
    """Set Hydra up to compose `recipe` on top of `base`, and turn its errors into `InputError`."""
    first, *rest = folders.search_path
    layers = [name.split("/") for name in (base, recipe) if name]
    root = {
        "defaults": ["_self_", *({f"recipe/{flow}@_global_": name} for flow, name in layers)],
        "hydra": {"searchpath": [f"file://{folder}" for folder in rest], "job": {"name": layers[0][1]}},
    }
    with _hydra_lock:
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
            whole = f"{recipe} over {base}" if base else recipe
            cause = f"{error} {error.__cause__ or ''}" if isinstance(error, HydraException) else str(error)
            raise InputError(f"The config of {whole} cannot be composed: {_one_line(cause)}") from error
        finally:
            GlobalHydra.instance().hydra = callers_hydra


@contextmanager
def _resolvers(node: dict[str, Any], now: datetime) -> Iterator[None]:
    """Replace the resolvers `hydra` and `now`. Hydra's own reads the calling program's HydraConfig."""
    missing = []  # They are raised afterwards, since OmegaConf would wrap the error in its own words.

    def look_up(key: str) -> Any:
        if key.startswith("runtime.choices."):
            return node["runtime"]["choices"].get(key.removeprefix("runtime.choices."))
        if key not in HYDRA_KEYS:
            missing.append(key)
            return None
        section, name = key.split(".")
        return node[section][name]

    with _hydra_lock:
        OmegaConf.register_new_resolver("hydra", look_up, replace=True)
        OmegaConf.register_new_resolver("now", lambda pattern: now.strftime(pattern), replace=True)
        try:
            yield
        finally:
            setup_globals()
    if missing:
        raise InputError(
            f"${{hydra:{missing[0]}}} has no value, since trainshed starts no Hydra job and has no output "
            f"folder. These have one: {', '.join(HYDRA_KEYS)}."
        )


def _one_line(message: str) -> str:
    return " ".join(re.sub(r"\s*(object|reference)_type=\w+", "", message).split())
