"""The commands that run until they are stopped: `trainshed up` and `trainshed worker`."""

import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from trainshed.cli.tables import print_rows
from trainshed.cluster.host import lend_host
from trainshed.config.folders import ConfigFolders
from trainshed.deployments.environment import settle_environment
from trainshed.sources.locations import without_login
from trainshed.tracking.location import TRAINING_VIEW


def up_command(options: Namespace) -> None:
    folders = ConfigFolders.including(options.config_dir)
    settle_environment()
    with _until_stopped():
        print("Starting Prefect, MLflow and the deployments...", file=sys.stderr)
        from trainshed.deployments.up import services  # Imports Prefect, which reads the environment.

        with services(options.prefect_port, options.mlflow_port, folders) as running:
            _print_services(running.prefect_ui, running.prefect_api, running.mlflow, running.recipes)
            for line in running.ended_runs():
                print(line, flush=True)


def worker_command(options: Namespace) -> None:
    with _until_stopped(), closing(lend_host(options.address)) as lines:
        for line in lines:
            print(line, flush=True)


def _print_services(prefect_ui: str, prefect_api: str, mlflow: str, recipes: list[str]) -> None:
    print_rows(
        [
            ("Prefect", prefect_ui),
            ("MLflow", f"{mlflow}/#/experiments{TRAINING_VIEW}"),
            ("Deployments", ", ".join(recipes)),
        ]
    )
    print(f"\nIn another terminal:\n  export PREFECT_API_URL={without_login(prefect_api)}")
    print("  prefect deployment run train/digits --watch\n\nCtrl-C stops everything.", flush=True)


@contextmanager
def _until_stopped() -> Iterator[None]:
    # SIGINT too: a shell starts background jobs with it ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
    print("Stopped.", file=sys.stderr)
