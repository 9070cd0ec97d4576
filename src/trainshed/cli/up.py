"""`trainshed up`, `deploy` and `worker`: the commands that serve recipes or a host."""

import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

from trainshed.cli.printing import print_rows
from trainshed.config.folders import ConfigFolders
from trainshed.credentials import without_login
from trainshed.deployments.servers import configure_environment
from trainshed.runtime.display import sanitize
from trainshed.tracking.location import TRAINING_VIEW
from trainshed.workers.host import serve_host

if TYPE_CHECKING:
    from trainshed.deployments.up import Services


def up_command(options: Namespace) -> None:
    folders = ConfigFolders.from_config_dir(options.config_dir)
    configure_environment()
    with _until_stopped():
        print("Starting Prefect, MLflow and the deployments...", file=sys.stderr)
        _check_schedules(folders)
        from trainshed.deployments.up import services  # Imports Prefect, which reads the environment.

        with services(options.prefect_port, options.mlflow_port, folders) as running:
            _print_services(running, folders)
            for line in running.ended_runs():
                print(sanitize(line), flush=True)


def deploy_command(options: Namespace) -> None:
    folders = ConfigFolders.from_config_dir(options.config_dir)
    configure_environment()
    _check_schedules(folders)
    from trainshed.deployments.definitions import deploy_to_pool

    schedules = deploy_to_pool(options.pool, folders)
    print_rows([("Work pool", options.pool), ("Deployments", ", ".join(folders.recipes()))])
    _print_schedules(schedules, folders)


def worker_command(options: Namespace) -> None:
    with _until_stopped(), closing(serve_host(options.address)) as lines:
        for line in lines:
            print(sanitize(line), flush=True)


def _check_schedules(folders: ConfigFolders) -> None:
    from trainshed.deployments.schedule_files import check_schedules

    for warning in check_schedules(folders):
        print(f"warning: {sanitize(warning)}", file=sys.stderr)


def _print_schedules(schedules: list[tuple[str, ...]], folders: ConfigFolders) -> None:
    if schedules:
        print("\nSchedules:")
        print_rows(schedules, indent="  ")
    else:
        print(f"\nNo schedule is active. {folders.hint_for_own('schedule/NAME')}")


def _print_services(running: "Services", folders: ConfigFolders) -> None:
    rows = [
        ("Prefect", running.prefect_ui),
        ("MLflow", f"{running.mlflow}/#/experiments{TRAINING_VIEW}"),
        ("Deployments", ", ".join(running.recipes)),
        ("Left to work pools", ", ".join(running.left_to_pools)),
    ]
    print_rows([row for row in rows if row[1]])
    _print_schedules(running.schedules, folders)
    print(f"\nIn another terminal:\n  export PREFECT_API_URL={without_login(running.prefect_api)}")
    print("  prefect deployment run train/digits --watch\n\nCtrl-C stops everything.", flush=True)


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Run the block until Ctrl-C or SIGTERM, which end it without an error."""
    # SIGINT needs a handler too, because a shell starts background jobs with it ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
    print("Stopped.", file=sys.stderr)
