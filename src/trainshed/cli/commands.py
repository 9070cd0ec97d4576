"""What each command does."""

import json
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import yaml

from trainshed import api
from trainshed.cli.predicting import write_predictions
from trainshed.cli.tables import print_recipes, print_services, print_summary
from trainshed.cluster.host import lend_host
from trainshed.config.folders import ConfigFolders, describe_recipe
from trainshed.config.loading import load_config
from trainshed.deployments.environment import settle_environment
from trainshed.summary import Summary


def run_command(options: Namespace) -> None:
    summary = api.run(
        options.recipe,
        options.overrides,
        dry_run=options.dry_run,
        refresh=options.refresh,
        config_dir=options.config_dir,
    )
    if not summary["tasks"]:  # One of torchrun's further processes.
        return
    if options.json:
        print(json.dumps(summary))
    else:
        print_summary(Summary.model_validate(summary))


def predict_command(options: Namespace) -> None:
    write_predictions(options)


def list_command(options: Namespace) -> None:
    recipes = ConfigFolders.including(options.config_dir).recipes()
    print_recipes({name: describe_recipe(file) for name, file in recipes.items()})


def config_command(options: Namespace) -> None:
    config = load_config(options.recipe, options.overrides, options.config_dir)
    yaml.safe_dump(config.to_show(), sys.stdout, sort_keys=False, allow_unicode=True)


def up_command(options: Namespace) -> None:
    folders = ConfigFolders.including(options.config_dir)
    settle_environment()
    with _until_stopped():
        print("Starting Prefect, MLflow and the deployments...", file=sys.stderr)
        from trainshed.deployments.up import services  # Imports Prefect, which reads the environment.

        with services(options.prefect_port, options.mlflow_port, folders) as running:
            print_services(running.prefect_ui, running.prefect_api, running.mlflow, running.recipes)
            for line in running.ended_runs():
                print(line, flush=True)


def worker_command(options: Namespace) -> None:
    with _until_stopped(), closing(lend_host(options.address)) as lines:
        for line in lines:
            print(line, flush=True)


@contextmanager
def _until_stopped() -> Iterator[None]:
    # SIGINT too: a shell starts background jobs with it ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
    print("Stopped.", file=sys.stderr)
