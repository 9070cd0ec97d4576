"""The config of a hyperparameter search: its space, and the train config at each point of it."""

import copy
import functools
import importlib.util
import re
import threading
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from trainshed.config.composition import compose, is_group, resolve_with
from trainshed.config.folders import ConfigFolders
from trainshed.config.overrides import (
    AXIS_FORMS,
    format_value,
    literal,
    read_axis,
    read_override,
    redact_override,
)
from trainshed.config.schema import Config, typed_config
from trainshed.config.validation import validate
from trainshed.data.settings import DataSettings
from trainshed.errors import InputError, suggest
from trainshed.formatting import flatten
from trainshed.search.scheduler import Proposer, count_trials
from trainshed.search.space import Interval, Point, SearchSettings, Space, count_points, grid, probes
from trainshed.settings import Direction

TABLE_SETTINGS = ("target", "task", "ignore", "keep", "time", "day_first")
# Why a setting, or a whole section (with a dot), cannot be an axis.
WHY_NOT_AN_AXIS = {
    **dict.fromkeys(
        [
            "data",
            "data.labels",
            *(f"data.{name}" for name in [*DataSettings.model_fields, *TABLE_SETTINGS]),
        ],
        "all trials must be scored on the same examples",
    ),
    **dict.fromkeys(
        ("strategy.", "parallel.", "train.precision"), "all trials run on the same kind of devices"
    ),
    **dict.fromkeys(("search.", "evaluate.", "register.", "hooks.", "hub."), "no trial reads it"),
}
# Ray Tune's ways to write an axis, which users may try here.
TUNE_SAMPLERS = "q?(?:log)?uniform|q?randint|grid_search"
TUNE_SYNTAX = rf"\.({TUNE_SAMPLERS})=|='?(?:tune\.)?({TUNE_SAMPLERS})\("

_loading_lock = threading.Lock()  # A user's schema is imported through a changed sys.path.


class Search:
    """A search recipe with its overrides. It validates the space, and makes the config of any trial."""

    def __init__(self, recipe: str, texts: Sequence[str], folders: ConfigFolders) -> None:
        self._recipe, self._folders = recipe, folders
        self.config_dir = folders.own
        self._now = datetime.now()  # So that `${now:...}` is the same in every trial.

        overrides = [read_override(text, may_sweep=True) for text in texts]
        last = {override.key: override for override in overrides}
        swept = {key: override.value for key, override in last.items() if override.is_sweep}
        self._added = {key for key in swept if last[key].prefix}
        self._fixed = [
            text
            for text, each in zip(texts, overrides, strict=True)
            if not each.is_sweep and each.key not in swept
        ]
        self._bases: dict[tuple[str, ...], dict[str, Any]] = {}
        self.settings = validate(
            SearchSettings, compose(recipe, self._fixed, folders).get("search", {}), "search"
        )
        self.train_recipe = (
            self.settings.recipe if "/" in self.settings.recipe else f"train/{self.settings.recipe}"
        )

        listed = {key: given for key, given in flatten(self.settings.space).items() if given is not None}
        self._in_recipe = {key: given for key, given in listed.items() if key not in last}
        # The axes as they were written. One that an override replaces keeps its position.
        self.axes = {key: given for key, given in (listed | swept).items() if key in swept or key not in last}
        self._typed = {key: str(override.value) for key, override in last.items()}
        for key, given in (self._in_recipe | self._typed).items():
            _refuse_tune_syntax(key, given)
        self.space: Space = {key: read_axis(key, given, folders) for key, given in self.axes.items()}
        _check_space(self.space, self.settings)

        # These trials' configs are validated now, so that a mistake shows before any training.
        self.checked = [self.config_at(point) for point in self._points_to_check()]
        problem = self.checked[0].problem
        if "data.window" in self.space and hasattr(self.checked[0].data, "time"):  # Else it counts tokens.
            raise InputError(f"data.window cannot be an axis of a search: {WHY_NOT_AN_AXIS['data']}.")
        if (
            "metric" not in self.settings.model_fields_set
            and problem.own_metrics()
            and not problem.is_packaged
        ):
            self.settings = self.settings.model_copy(update={"metric": f"val_{problem.main_metric}"})
        _check_against_recipe(self.settings, self.checked[0])
        if self.settings.direction == "auto":
            direction = _validation_metrics(self.checked[0])[self.settings.metric]
            self.settings = self.settings.model_copy(update={"direction": direction})
        self.warnings = list(_search_warnings(self.settings, self.space, self.checked, last))

    def as_config(self) -> "SearchConfig":
        first = replace(self.checked[0], recipe=self._recipe, warnings=self.warnings)
        return SearchConfig(**vars(first), search=self)

    def with_axes(self, first_point: dict[str, Any]) -> dict[str, Any]:
        """Return the settings that all trials share, with the `search` section in place of the swept ones."""
        shared = copy.deepcopy(first_point)
        for key in self.space:
            *sections, name = key.split(".")
            functools.reduce(lambda tree, section: tree.get(section, {}), sections, shared).pop(name, None)
        return shared | {"search": self.settings.model_dump(mode="json") | {"space": self.axes}}

    def overrides_at(self, point: Point) -> list[str]:
        """Return the point as redacted overrides, which name its trial in the tables and in MLflow."""
        return list(map(redact_override, self._as_overrides(point)))

    def _as_overrides(self, point: Point) -> list[str]:
        return [
            f"{'+' if key in self._added else ''}{key}={format_value(value)}" for key, value in point.items()
        ]

    def config_at(self, point: Point) -> Config:
        with _loading_lock, self._explaining_errors(point):
            return typed_config(self.train_recipe, self._composed_at(point), self._folders)

    def train_overrides(self, point: Point) -> list[str]:
        """Return the overrides that make the train recipe train this point, the fixed ones included."""
        typed = [text for text in self._fixed if read_override(text).key.partition(".")[0] != "search"]
        typed += self._as_overrides(point)
        wanted = flatten(self._composed_at(point))
        try:
            reached = flatten(compose(self.train_recipe, typed, self._folders))
        except InputError:  # The search's recipe has chosen another model, whose options these are.
            typed = []
            reached = flatten(compose(self.train_recipe, [], self._folders))
        for key, value in wanted.items():
            if key not in reached or reached[key] != value:
                prefix = "+" if key not in reached and key.startswith("model.") else ""
                typed.append(f"{prefix}{key}={format_value(value, literal)}")
        return [*map(redact_override, typed), *(f"~{key}" for key in reached if key not in wanted)]

    def _composed_at(self, point: Point) -> dict[str, Any]:
        """Compose the point's config. Hydra is slow, so it runs only once for each choice of groups."""
        groups = {key: value for key, value in point.items() if is_group(key, self._folders)}
        name = tuple(self._as_overrides(groups))
        if name not in self._bases:
            compose(
                self._recipe, [*self._fixed, *self._as_overrides(point)], self._folders
            )  # Checks the keys.
            self._bases[name] = compose(self._recipe, [*self._fixed, *name], self._folders, resolve=False)
        values = {key: point[key] for key in point if key not in groups}
        composed = resolve_with(self._bases[name], values, self._now)
        del composed["search"]
        return composed

    def _points_to_check(self) -> Iterable[Point]:
        """Return the points known in advance. TPE's are not, so each choice and end stands in for them."""
        if count_points(self.space) <= self.settings.max_trials:
            return grid(self.space)
        random = self.settings.model_copy(update={"sampler": "random", "prune": False})
        proposer = Proposer(self.space, random, 1)
        while self.settings.sampler == "random" and proposer.propose({}):
            pass
        return [*probes(self.space), *proposer.points]

    @contextmanager
    def _explaining_errors(self, point: Point) -> Iterator[None]:
        """Add a hint to an `InputError`, and name the point if one of its axes is at fault."""
        try:
            yield
        except InputError as error:
            text = str(error)
            for key, given in (self._in_recipe | self._typed).items():
                if f"{key} is not a setting" in text and key in self._in_recipe:
                    text += f" That axis is in {self._recipe}; search.space=null drops its axes."
                elif text.startswith(f"{key}=") and isinstance(given, str):
                    text += _syntax_hint(key, given, text)
            if any(key in text for key in point):
                text = f"At the point {' '.join(self.overrides_at(point))}: {text}"
            raise InputError(text) from None


@dataclass(frozen=True, kw_only=True)
class SearchConfig(Config):
    """A search's config. The sections besides `search` are those of its first trial."""

    search: Search

    def _as_typed(self) -> dict[str, Any]:
        return self.search.with_axes(super()._as_typed())


def _check_space(space: Space, settings: SearchSettings) -> None:
    for key, axis in space.items():
        if reason := WHY_NOT_AN_AXIS.get(key) or WHY_NOT_AN_AXIS.get(f"{key.partition('.')[0]}."):
            raise InputError(f"{key} cannot be an axis of a search: {reason}. Give it one value.")
        if isinstance(axis, Interval) and not axis.is_whole and settings.sampler == "grid":
            raise InputError(
                f"A grid cannot cover an interval of {key}. "
                "List its values, or set search.sampler=random or tpe."
            )
    count, limit = count_trials(space, settings), settings.max_trials
    if count <= limit:
        return
    if settings.sampler != "grid":
        raise InputError(f"search.trials={count} is more than search.max_trials={limit}. Raise that too.")
    sizes = " x ".join(f"{axis.count:,} {key}" for key, axis in space.items())
    raise InputError(
        f"The grid has {count:,} points ({sizes}), and search.max_trials is {limit:,}. "
        "Narrow it, raise that limit, or sample it with search.sampler=random."
    )


def _check_against_recipe(settings: SearchSettings, trial: Config) -> None:
    metric, offered = settings.metric, _validation_metrics(trial)
    if metric not in offered:
        why = " Test data chooses nothing." if metric.startswith("test") else ""
        bare = metric.removeprefix("val_").removeprefix("test_")
        names = [name.removeprefix("val_") for name in offered]
        hint = suggest(next((name for name in names if name.startswith(bare)), bare), names, "val_")
        raise InputError(f"search.metric={metric} is not a validation score of {trial.recipe}.{why} {hint}")
    if settings.dask and not importlib.util.find_spec("prefect_dask"):
        raise InputError("search.dask needs the dask extra: in trainshed's folder, `pip install '.[dask]'`.")
    if settings.dask and (trial.strategy.name == "multi_worker" or trial.parallel.processes > 1):
        instead = "parallel.replicas=1" if trial.parallel.processes > 1 else "strategy=mirrored"
        raise InputError(f"On Dask a trial has one worker. Set {instead}, or leave search.dask out.")


def _validation_metrics(trial: Config) -> dict[str, Direction]:
    metrics = trial.problem.metrics(getattr(trial.data, "task", None))
    return {f"val_{name}": direction for name, direction in {"loss": "minimize", **metrics}.items()}


def _search_warnings(
    settings: SearchSettings, space: Space, trials: Sequence[Config], typed: Container[str]
) -> Iterator[str]:
    unread: dict[str, str] = {}
    if settings.sampler == "grid":
        unread |= dict.fromkeys(("search.trials", "search.seed"), "search.sampler=grid")
    if not settings.prune:
        unread |= dict.fromkeys(
            ("search.prune_after_trials", "search.prune_from_epoch"), "search.prune=false"
        )
    yield from (f"With {cause}, {key} is not read." for key, cause in unread.items() if key in typed)
    yield from dict.fromkeys(text for trial in trials for text in trial.warnings)
    read = {name for trial in trials for name in trial.train.for_cache_key()}
    for key in space:
        if key.startswith("train.") and key.split(".")[1] not in read:
            yield f"The axis {key} changes no model: this optimizer or schedule does not read it."
    if settings.direction != _validation_metrics(trials[0])[settings.metric]:
        end = "highest" if settings.maximizes else "lowest"
        yield f"search.direction={settings.direction} picks the {end} {settings.metric}, which is the worst."
    if settings.sampler != "grid" and (points := count_points(space)) < settings.trials:
        yield f"The space has only {points} point(s). A list gives choices, and interval() a range."
    if (
        settings.prune
        and trials[0].problem.is_packaged
        and trials[0].model.framework
        and all(trial.train.epochs <= settings.prune_from_epoch for trial in trials)
    ):
        yield f"No trial goes past search.prune_from_epoch={settings.prune_from_epoch}, so none is pruned."


def _refuse_tune_syntax(key: str, given: object) -> None:
    """Refuse Ray Tune's syntax, as an override's value or as the key under an axis in a recipe."""
    if found := re.search(TUNE_SYNTAX, f"{key}={given}"):
        raise InputError(f"{key}: an axis here has no {found[1] or found[2]}. Write {AXIS_FORMS}.")


def _syntax_hint(key: str, given: str, error: str) -> str:
    """Return a sentence on what was probably meant by a value that was refused, or nothing."""
    if given.startswith("interval") or ",interval" in given.replace(" ", ""):
        return " For whole numbers, write int(interval(LOW,HIGH))." if "integer" in error else ""
    if given.startswith("[") and re.search("valid (number|integer)", error):
        return f" To try several values, write {key}={given[1:-1]}."
    return " Write a list in [brackets]." if given.lstrip("'").startswith("(") else ""
