"""Opens and closes the session in which a flow calls its tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import httpx
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext, get_run_context
from prefect.settings import get_current_settings

from trainshed.config.preflight import check_against_machine
from trainshed.config.schema import Config
from trainshed.display import shown
from trainshed.events import Caution, Event, emit, listening
from trainshed.sources.locations import with_home
from trainshed.store.claims import claiming
from trainshed.store.home import home
from trainshed.store.space import explaining_a_full_disk
from trainshed.summary import Summary
from trainshed.tasks.cancelling import obeying_a_cancel
from trainshed.tasks.definition import using
from trainshed.tasks.links import label_with_model
from trainshed.tasks.orphans import marking_this_run


@contextmanager
def tracked_run(config: Config, refresh: bool) -> Iterator[Summary]:
    """One MLflow run and one pool of workers for the tasks inside, which fill in the summary."""
    # Here, so that serving the flows does not load MLflow.
    from trainshed.tasks.session import RunSession
    from trainshed.tracking.history import History
    from trainshed.tracking.run import starting_run
    from trainshed.tracking.system_metrics import sampling_system_metrics

    context = cast(FlowRunContext, get_run_context())
    flow_run = cast(FlowRun, context.flow_run)
    project = with_home((context.parameters or {}).get("config_dir") or Path())
    with (
        explaining_a_full_disk(home()),
        _waiting_for_prefect_once(),
        marking_this_run(flow_run),
        obeying_a_cancel(flow_run),
        claiming() as claim,
        starting_run(config.recipe, config.lineage, project) as run,
    ):
        session = RunSession(config, refresh, claim, run)

        def warn(event: Event) -> None:
            """Report a warning from between the tasks, where a checkpoint's name is resolved."""
            if isinstance(event, Caution) and (text := shown(event.text)) not in session.summary.warnings:
                session.summary.warnings.append(text)
                with session.speaking_as("config"):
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
def _waiting_for_prefect_once() -> Iterator[None]:
    """A call tries for a minute. So would each of those with which Prefect then records the failure."""
    try:
        yield
    except httpx.ConnectError:
        get_current_settings().client.max_retries = 0
        raise
