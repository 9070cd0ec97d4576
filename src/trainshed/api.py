"""The Python API: `trainshed.run`. The command line calls it too."""

import importlib
import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any


def run(
    recipe: str,
    overrides: Sequence[str] | None = None,
    *,
    dry_run: bool = False,
    refresh: bool = False,
    config_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Run a recipe such as "train/digits", and return the summary that `trainshed run --json` prints.

    Raises `InputError` for bad config or data, and `RunError` for another failure with a known cause.
    Under torchrun, the ranks above 0 serve as workers, and their summaries are empty.
    """
    # Imports are as late as possible, so that `--help` and a mistyped key do not wait seconds for them.
    from trainshed.credentials import hiding_credentials
    from trainshed.runtime.summary import Summary
    from trainshed.workers.torchrun import current_launch, follow, leading

    launched = current_launch()
    if launched and launched.rank:
        for line in follow(launched):
            print(f"rank {launched.rank}: {line}", file=sys.stderr)
        return Summary(recipe=recipe).model_dump(mode="json")
    with hiding_credentials(), leading(launched) if launched else nullcontext():
        return _run(recipe, overrides, dry_run, refresh, config_dir)


def _run(
    recipe: str, overrides: Sequence[str] | None, dry_run: bool, refresh: bool, config_dir: str | Path | None
) -> dict[str, Any]:
    from trainshed.cache.home import check_home_is_writable
    from trainshed.config.loading import check_against_machine, load_config
    from trainshed.deployments.servers import configure_environment

    config = load_config(recipe, overrides, config_dir)
    check_against_machine(config)  # The flow would too, but only once the servers have started.
    if not dry_run:
        check_home_is_writable()
    configure_environment()
    from trainshed.flows import FLOWS

    flow, _, name = recipe.partition("/")
    if dry_run:
        from trainshed.runtime.dry_run import plan

        return plan(FLOWS[flow], config, refresh).model_dump(mode="json")

    from trainshed.data.locations import expand_home
    from trainshed.runtime.head_start import new_workers, start_if_needed

    folder = str(expand_home(config_dir).resolve()) if config_dir else None
    with closing(new_workers(config)) as workers:
        start_if_needed(workers, FLOWS[flow], config, refresh)
        from trainshed.deployments.connection import prefect_api

        with prefect_api(meanwhile=_preload):
            from trainshed.runtime.flow import prefect_flow

            in_prefect = prefect_flow(flow, FLOWS[flow], config, workers)
            summary = in_prefect(name, list(overrides or []), refresh, folder)
    return summary.model_dump(mode="json")


def _preload() -> None:
    """Do a run's slow imports and open MLflow while the embedded Prefect server starts."""
    for module in ("prefect.flow_engine", "trainshed.runtime.flow", "trainshed.runtime.session"):
        importlib.import_module(module)
    importlib.import_module("trainshed.tracking.client").open_client()
