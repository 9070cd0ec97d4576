"""The process that runs the deployments of `trainshed up`: `python -m ... own|shared [CONFIG_DIR]`."""

import asyncio
import sys

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.runner import Runner

from trainshed.config.folders import ConfigFolders
from trainshed.deployments.backlog import end_orphaned_runs
from trainshed.deployments.definitions import deployments
from trainshed.deployments.queries import on_work_pools, stored_deployments
from trainshed.deployments.schedules import apply_schedules

POLL_SECONDS = 2


def prepare_runner(client: SyncPrefectClient, folders: ConfigFolders, is_shared: bool) -> Runner:
    """Return a runner for every recipe that is not on a work pool, with the schedules applied."""
    end_orphaned_runs(client, is_shared)
    # Prefetching is off, since a run that was fetched early would hold the slot before it is due.
    runner = Runner(pause_on_shutdown=False, query_seconds=POLL_SECONDS, prefetch_seconds=0)
    stored, pooled = stored_deployments(client), on_work_pools(client)
    served = {recipe: each for recipe, each in deployments(folders).items() if recipe not in pooled}
    for recipe, deployment in served.items():
        deployment.paused = recipe in stored and stored[recipe].paused  # Else the runner resumes it.
        runner.add_deployment(deployment)
    apply_schedules(client, folders, served)
    return runner


if __name__ == "__main__":
    server, *config_dir = sys.argv[1:]
    with get_client(sync_client=True) as api:
        ready = prepare_runner(
            api, ConfigFolders.from_config_dir(next(iter(config_dir), None)), server == "shared"
        )
    asyncio.run(ready.start())
