"""Makes a Prefect flow of one of ours. Prefect stores parameters and errors, so neither holds a secret."""

from typing import Any

from prefect import Flow

from trainshed.config.loading import load_config
from trainshed.config.overrides import redact_override
from trainshed.flows.catalog import FLOWS
from trainshed.sources.credentials import hiding_credentials
from trainshed.summary import Summary
from trainshed.tasks.announcing import announce_failure
from trainshed.tasks.secrets import hide_in_logs, overrides_as_typed
from trainshed.tasks.tracked_run import tracked_run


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


def prefect_flow(name: str) -> RecipeFlow:
    def run(
        recipe: str, overrides: list[str] | None = None, refresh: bool = False, config_dir: str | None = None
    ) -> Summary:
        """Prefect's form for a run shows these descriptions.

        Args:
            recipe: The recipe's name, without its flow's and the slash.
            overrides: Settings to change, such as `["train.epochs=1"]`. For a search, also axes, such as
                `["train.lr=1e-3,3e-3"]`.
            refresh: Run every task again, and discard checkpoints.
            config_dir: A folder of your own recipes and config groups.
        """
        hide_in_logs()
        with hiding_credentials():
            config = load_config(f"{name}/{recipe}", overrides_as_typed(overrides or []), config_dir)
            with tracked_run(config, refresh) as summary:
                FLOWS[name](config)
            return summary

    return RecipeFlow(
        run,
        name,
        description=FLOWS[name].__doc__,
        persist_result=False,
        on_failure=[announce_failure],
        on_crashed=[announce_failure],
    )
