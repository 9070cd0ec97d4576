"""Wraps a function of flows/ as a Prefect flow, and redacts the parameters and errors that Prefect stores."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

import httpx
from prefect import Flow
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext, get_run_context
from prefect.settings import get_current_settings

from trainshed.cache.home import explaining_a_full_disk, home
from trainshed.cache.locks import leasing
from trainshed.config.loading import check_against_machine, load_config
from trainshed.config.overrides import redact_override
from trainshed.config.schema import Config
from trainshed.credentials import hiding_credentials
from trainshed.data.locations import expand_home
from trainshed.events import Event, WarningEvent, emit, listening
from trainshed.runtime.display import sanitize
from trainshed.runtime.head_start import new_workers, start_if_needed
from trainshed.runtime.prefect_runs import (
    announce_failure,
    label_with_model,
    marking_this_run,
    watching_for_cancel,
)
from trainshed.runtime.secrets import hide_in_logs, overrides_as_typed
from trainshed.runtime.summary import Summary
from trainshed.runtime.task import using
from trainshed.workers.group import Workers


class RecipeFlow(Flow[..., Summary]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Redact what Prefect stores of a run started in this process. The function gets the originals."""
        stored = super().serialize_parameters(parameters)
        if overrides := stored.get("overrides"):
            is_list = isinstance(overrides, list)
            stored["overrides"] = [
                redact_override(str(text)) for text in (overrides if is_list else [overrides])
            ]
        return stored


def prefect_flow(
    name: str, function: Callable[[Any], None], loaded: Config | None = None, workers: Workers | None = None
) -> RecipeFlow:
    """Return a Prefect flow that calls `function` with a recipe's config, in a tracked run.

    The flow loads the config from its parameters, unless the caller has `loaded` it and has its `workers`.
    """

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
            config = loaded or load_config(
                f"{name}/{recipe}", overrides_as_typed(overrides or []), config_dir
            )
            with closing(workers or new_workers(config)) as own:
                if not workers:
                    start_if_needed(own, function, config, refresh)
                with tracked_run(config, refresh, own) as summary:
                    function(config)
            return summary

    return RecipeFlow(
        run,
        name,
        description=function.__doc__,
        persist_result=False,
        on_failure=[announce_failure],
        on_crashed=[announce_failure],
    )


@contextmanager
def tracked_run(config: Config, refresh: bool, workers: Workers) -> Iterator[Summary]:
    """Open a session with an MLflow run and workers, and yield the summary that the tasks inside fill in."""
    # Imported here, so that serving the flows does not load MLflow.
    from trainshed.runtime.session import RunSession
    from trainshed.tracking.history import History
    from trainshed.tracking.run import starting_run
    from trainshed.tracking.system_metrics import sampling_system_metrics

    context = cast(FlowRunContext, get_run_context())
    flow_run = cast(FlowRun, context.flow_run)
    project = expand_home((context.parameters or {}).get("config_dir") or Path())
    with (
        explaining_a_full_disk(home()),
        _no_retries_after_connect_error(),
        marking_this_run(flow_run),
        watching_for_cancel(flow_run),
        leasing() as lease,
        starting_run(config.recipe, config.lineage, project) as run,
    ):
        session = RunSession(config, refresh, lease, run, workers)
        warnings = session.summary.warnings

        def warn(event: Event) -> None:
            """Report a warning from between the tasks, where a checkpoint's name is resolved."""
            if isinstance(event, WarningEvent) and (text := sanitize(event.text)) not in warnings:
                warnings.append(text)
                with session.reporting_as("config"):
                    emit(event)

        try:
            session.begin(config)
            check_against_machine(config)
            with sampling_system_metrics(run.log_metrics), using(session), listening(warn):
                yield session.summary
            if model := session.summary.model:
                history = session.history = History(run.registry(model.name))
                model.champion = history.champion.number if history.champion else None
                model.held = history.reasons_held(model.version)  # On a cached night too.
                label_with_model(model.describe())
        except BaseException as error:
            session.close(error)
            raise
        session.close(None)


@contextmanager
def _no_retries_after_connect_error() -> Iterator[None]:
    """Stop retrying once Prefect is unreachable, or each call to record the failure would take a minute."""
    try:
        yield
    except httpx.ConnectError:
        get_current_settings().client.max_retries = 0
        raise
