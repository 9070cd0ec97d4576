"""What is refused in a search as a whole, apart from each point's own config."""

import importlib.util
import re
from collections.abc import Container, Iterator, Sequence

from trainshed.config.schema import Config, problem_settings
from trainshed.config.sweeps import FORMS
from trainshed.errors import InputError, suggest
from trainshed.problems import declared_metrics
from trainshed.searching.proposing import count_trials
from trainshed.searching.settings import SearchSettings
from trainshed.searching.space import Interval, Space, size_of
from trainshed.settings import Direction
from trainshed.sources.settings import DataSettings

# Why a setting, or a whole section (with a dot), cannot be an axis.
FIXED = {
    **dict.fromkeys(
        ["data", "data.labels", *(f"data.{name}" for name in DataSettings.model_fields)],
        "all trials must be scored on the same examples",
    ),
    **dict.fromkeys(("strategy.", "train.precision"), "all trials run on the same kind of devices"),
    **dict.fromkeys(("search.", "evaluate.", "register."), "no trial reads it"),
}
SAMPLERS = "q?(?:log)?uniform|q?randint|grid_search"
OTHER_SAMPLERS = rf"\.({SAMPLERS})=|='?(?:tune\.)?({SAMPLERS})\("


def check_space(space: Space, settings: SearchSettings) -> None:
    for key, axis in space.items():
        if reason := FIXED.get(key) or FIXED.get(f"{key.partition('.')[0]}."):
            raise InputError(f"{key} cannot be an axis of a search: {reason}. Give it one value.")
        if isinstance(axis, Interval) and not axis.is_whole and settings.sampler == "grid":
            raise InputError(
                f"A grid cannot cover an interval of {key}. "
                "List its values, or set search.sampler=random or tpe."
            )
    count, most = count_trials(space, settings), settings.max_trials
    if count <= most:
        return
    if settings.sampler != "grid":
        raise InputError(f"search.trials={count} is more than search.max_trials={most}. Raise that too.")
    sides = " x ".join(f"{axis.count:,} {key}" for key, axis in space.items())
    raise InputError(
        f"The grid has {count:,} points ({sides}), and search.max_trials is {most:,}. "
        "Narrow it, raise that limit, or sample it with search.sampler=random."
    )


def validation_metrics(trial: Config) -> dict[str, Direction]:
    return declared_metrics(problem_settings(trial.data.problem), "VALIDATION_METRICS")


def check_against_recipe(settings: SearchSettings, trial: Config) -> None:
    metric, offered = settings.metric, validation_metrics(trial)
    if metric not in offered:
        why = " Test data chooses nothing." * metric.startswith("test")
        bare = metric.removeprefix("val_").removeprefix("test_")
        names = [name.removeprefix("val_") for name in offered]
        hint = suggest(next((name for name in names if name.startswith(bare)), bare), names, "val_")
        raise InputError(f"search.metric={metric} is not a validation score of {trial.recipe}.{why} {hint}")
    if settings.dask and not importlib.util.find_spec("prefect_dask"):
        raise InputError("search.dask needs the dask extra: in trainshed's folder, `pip install '.[dask]'`.")
    if settings.dask and trial.strategy.name == "multi_worker":
        raise InputError("On Dask a trial has one worker. Set strategy=mirrored, or leave search.dask out.")


def check_not_another_tools(key: str, given: object) -> None:
    """As an override's value, or as the key under an axis in a recipe."""
    if found := re.search(OTHER_SAMPLERS, f"{key}={given}"):
        raise InputError(f"{key}: an axis here has no {found[1] or found[2]}. Write {FORMS}.")


def way_to_write(key: str, given: str, error: str) -> str:
    """What was probably meant, where this setting's value is refused."""
    if given.startswith("interval") or ",interval" in given.replace(" ", ""):
        return " For whole numbers, write int(interval(LOW,HIGH))." * ("integer" in error)
    if given.startswith("[") and re.search("valid (number|integer)", error):
        return f" To try several values, write {key}={given[1:-1]}."
    return " Write a list in [brackets]." * given.lstrip("'").startswith("(")


def doubts_about(
    settings: SearchSettings, space: Space, trials: Sequence[Config], typed: Container[str]
) -> Iterator[str]:
    unread = {
        "search.sampler=grid": ("trials", "seed") * (settings.sampler == "grid"),
        "search.prune=false": ("prune_after_trials", "prune_from_epoch") * (not settings.prune),
    }
    for cause, names in unread.items():
        yield from (
            f"With {cause}, search.{name} is not read." for name in names if f"search.{name}" in typed
        )
    yield from dict.fromkeys(text for trial in trials for text in trial.warnings)
    read = {name for trial in trials for name in trial.train.that_shape_the_model()}
    for key in space:
        if key.startswith("train.") and key.split(".")[1] not in read:
            yield f"The axis {key} changes no model: this optimizer or schedule does not read it."
    if settings.direction != validation_metrics(trials[0])[settings.metric]:
        end = "highest" if settings.maximizes else "lowest"
        yield f"search.direction={settings.direction} picks the {end} {settings.metric}, which is the worst."
    if settings.sampler != "grid" and size_of(space) < settings.trials:
        yield f"The space has only {size_of(space)} point(s). A list gives choices, and interval() a range."
    if settings.prune and all(trial.train.epochs <= settings.prune_from_epoch for trial in trials):
        yield f"No trial goes past search.prune_from_epoch={settings.prune_from_epoch}, so none is pruned."
