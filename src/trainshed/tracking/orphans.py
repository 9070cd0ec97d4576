"""Ends the MLflow runs whose process was killed."""

import functools
import io
import threading
from contextlib import redirect_stdout, suppress

from mlflow import MlflowClient

from trainshed.errors import InputError
from trainshed.store.marks import abandoned
from trainshed.tracking.client import all_pages, place_of
from trainshed.tracking.outcomes import name_tags

MARK_TAG = "trainshed.mark"
_stdout_is_global = threading.Lock()


def end_killed_runs(client: MlflowClient) -> None:
    for mark in abandoned(place_of(client)):
        experiments = [each.experiment_id for each in all_pages(client.search_experiments)]
        running = f"attributes.status = 'RUNNING' and tags.`{MARK_TAG}` = '{mark}'"
        for run in list(all_pages(functools.partial(client.search_runs, experiments), running)):
            with suppress(InputError):  # Another user's login may not touch it, and need not fail for that.
                client.set_tag(run.info.run_id, "error", "Its process ended before the run did.")
                if (name := run.info.run_name).endswith(": running"):  # Not a child run's, or 0.1.0's.
                    for key, value in name_tags(name.removesuffix(": running"), "killed").items():
                        client.set_tag(run.info.run_id, key, value)
                terminate(client, run.info.run_id, "KILLED")


def terminate(client: MlflowClient, run_id: str, status: str) -> None:
    # MLflow prints links, where `--json` must stand alone.
    with _stdout_is_global, redirect_stdout(io.StringIO()):
        client.set_terminated(run_id, status)
