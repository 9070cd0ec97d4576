"""The `search` flow's config: a space, and the train config at each of its points."""

import copy
import functools
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any

from trainshed.config.composition import compose, is_choice
from trainshed.config.folders import ConfigFolders
from trainshed.config.interpolation import with_values
from trainshed.config.overrides import literal, read_override, redact_override
from trainshed.config.schema import Config, typed_config
from trainshed.config.search_checks import (
    check_against_recipe,
    check_not_another_tools,
    check_space,
    doubts_about,
    validation_metrics,
    way_to_write,
)
from trainshed.config.sweeps import read_axis, spell
from trainshed.config.validation import validate
from trainshed.errors import InputError
from trainshed.searching.proposing import Proposer
from trainshed.searching.settings import SearchSettings
from trainshed.searching.space import Point, Space, grid, probes, size_of
from trainshed.settings import flatten

_loading_is_global = threading.Lock()  # A user's schema is imported through a changed sys.path.


class Search:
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
        self.train_recipe = f"train/{self.settings.recipe.removeprefix('train/')}"
        listed = {key: given for key, given in flatten(self.settings.space).items() if given is not None}
        self._in_recipe = {key: given for key, given in listed.items() if key not in last}
        # As they were written. One that is replaced keeps its place.
        self.axes = {key: given for key, given in (listed | swept).items() if key in swept or key not in last}
        self._typed = {key: str(override.value) for key, override in last.items()}
        for key, given in (self._in_recipe | self._typed).items():
            check_not_another_tools(key, given)
        self.space: Space = {key: read_axis(key, given, folders) for key, given in self.axes.items()}
        check_space(self.space, self.settings)
        # A point that TPE will choose cannot be known yet, so each choice and each end stands in for it.
        self.checked = [self.config_at(point) for point in self._points_known_now()]
        check_against_recipe(self.settings, self.checked[0])
        if self.settings.direction == "auto":
            direction = validation_metrics(self.checked[0])[self.settings.metric]
            self.settings = self.settings.model_copy(update={"direction": direction})
        self.warnings = list(doubts_about(self.settings, self.space, self.checked, last))

    def as_config(self) -> Config:
        return replace(self.checked[0], recipe=self._recipe, search=self, warnings=self.warnings)

    def showing_axes(self, first_point: dict[str, Any]) -> dict[str, Any]:
        """The settings that all trials share, and the search's own."""
        shared = copy.deepcopy(first_point)
        for key in self.space:
            *sections, name = key.split(".")
            functools.reduce(lambda tree, section: tree.get(section, {}), sections, shared).pop(name, None)
        return shared | {"search": self.settings.model_dump(mode="json") | {"space": self.axes}}

    def overrides_at(self, point: Point) -> list[str]:
        """To show: they name a trial in the tables and in MLflow."""
        return list(map(redact_override, self._spelled(point)))

    def _spelled(self, point: Point) -> list[str]:
        return [f"{'+' * (key in self._added)}{key}={spell(value)}" for key, value in point.items()]

    def config_at(self, point: Point) -> Config:
        with _loading_is_global, self._blaming(point):
            return typed_config(self.train_recipe, self._composed_at(point), self._folders)

    def for_train_recipe(self, point: Point) -> list[str]:
        """The overrides with which the train recipe is this point: the search's own settings among them."""
        typed = [text for text in self._fixed if read_override(text).key.partition(".")[0] != "search"]
        typed += self._spelled(point)
        wanted = flatten(self._composed_at(point))
        try:
            reached = flatten(compose(self.train_recipe, typed, self._folders))
        except InputError:  # The search's recipe has chosen another model, whose options these are.
            typed = []
            reached = flatten(compose(self.train_recipe, [], self._folders))
        changed = [
            f"{'+' * (key not in reached and key.startswith('model.'))}{key}={spell(value, literal)}"
            for key, value in wanted.items()
            if key not in reached or reached[key] != value
        ]
        return [*map(redact_override, typed + changed), *(f"~{key}" for key in reached if key not in wanted)]

    def _composed_at(self, point: Point) -> dict[str, Any]:
        """Hydra is slow, so it runs once for each choice of groups and not for each point."""
        groups = {key: value for key, value in point.items() if is_choice(key, self._folders)}
        name = tuple(self._spelled(groups))
        if name not in self._bases:
            compose(self._recipe, [*self._fixed, *self._spelled(point)], self._folders)  # Checks the keys.
            self._bases[name] = compose(self._recipe, [*self._fixed, *name], self._folders, resolve=False)
        values = {key: point[key] for key in point if key not in groups}
        composed = with_values(self._bases[name], values, self._now)
        del composed["search"]
        return composed

    def _points_known_now(self) -> Iterable[Point]:
        if size_of(self.space) <= self.settings.max_trials:
            return grid(self.space)
        drawer = Proposer(
            self.space, self.settings.model_copy(update={"sampler": "random", "prune": False}), 1
        )
        while self.settings.sampler == "random" and drawer.propose({}):
            pass
        return [*probes(self.space), *drawer.points]

    @contextmanager
    def _blaming(self, point: Point) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            text = str(error)
            for key, given in (self._in_recipe | self._typed).items():
                if f"{key} is not a setting" in text and key in self._in_recipe:
                    text += f" That axis is in {self._recipe}; search.space=null drops its axes."
                elif text.startswith(f"{key}=") and isinstance(given, str):
                    text += way_to_write(key, given, text)
            is_points = any(key in text for key in point)
            raise InputError(
                f"At the point {' '.join(self.overrides_at(point))}: " * is_points + text
            ) from None
