"""What makes a function a recipe's flow. Prefect stores parameters and errors, so neither holds a secret."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

from prefect import Flow

from trainshed.config.overrides import redact_override
from trainshed.sources.credentials import hiding_credentials
from trainshed.summary import Summary
from trainshed.tasks.announcing import announce_failure
from trainshed.tasks.secrets import hide_in_logs, overrides_as_typed


class RecipeFunction(Protocol):
    def __call__(
        self,
        recipe: str,
        overrides: list[str] | None = None,
        refresh: bool = False,
        config_dir: str | None = None,
    ) -> Summary: ...


class RecipeFlow(Flow[..., Summary]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What Prefect stores of a run that starts in this process. The function gets them as they are."""
        stored = super().serialize_parameters(parameters)
        if overrides := stored.get("overrides"):
            is_list = isinstance(overrides, list)
            stored["overrides"] = [
                redact_override(str(text)) for text in (overrides if is_list else [overrides])
            ]
        return stored


def recipe_flow(name: str) -> Callable[[RecipeFunction], RecipeFlow]:
    def define(function: RecipeFunction) -> RecipeFlow:
        @functools.wraps(function)
        def discreetly(
            recipe: str,
            overrides: list[str] | None = None,
            refresh: bool = False,
            config_dir: str | None = None,
        ) -> Summary:
            hide_in_logs()
            with hiding_credentials():
                return function(recipe, overrides_as_typed(overrides or []), refresh, config_dir)

        return RecipeFlow(
            discreetly,
            name,
            persist_result=False,
            on_failure=[announce_failure],
            on_crashed=[announce_failure],
        )

    return define
