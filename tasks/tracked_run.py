"""Opens and closes the session in which a flow calls its tasks."""

from collections.abc import Iterator
from contextlib import contextmanager

from trainshed.config.preflight import check_against_machine
from trainshed.config.schema import Config
from trainshed.store.claims import claiming
from trainshed.summary import Summary
from trainshed.tasks.definition import using
from trainshed.tasks.links import label_with_model


@contextmanager
def tracked_run(config: Config, refresh: bool) -> Iterator[Summary]:
    """One MLflow run and one pool of workers for the tasks inside, which fill in the summary."""
    from trainshed.tasks.session import RunSession  # A dry run does not wait for MLflow's import.

    with claiming() as claim:
        session = RunSession(config, refresh, claim)
        try:
            session.begin(config)
            check_against_machine(config)
            with using(session):
                yield session.summary
            if model := session.summary.model:
                model.champion = session.run.registry(model.name).champion()
                label_with_model(model.describe())
        except BaseException as error:
            session.close(error)
            raise
        session.close(None)
