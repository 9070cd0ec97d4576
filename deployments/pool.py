"""`trainshed deploy`: puts every recipe and schedule on a work pool, a user's own too."""

from pathlib import Path

from prefect.client.orchestration import get_client
from prefect.settings import get_current_settings

from trainshed.config.folders import ConfigFolders
from trainshed.deployments.connection import check_api
from trainshed.deployments.definitions import deployments
from trainshed.deployments.environment import QUIET
from trainshed.deployments.schedules import active_schedules, apply_schedules
from trainshed.errors import InputError, suggest


def deploy_to_pool(pool: str, folders: ConfigFolders) -> list[tuple[str, ...]]:
    """Returns the active schedules."""
    api = get_current_settings().api.url
    if not api:
        raise InputError("A work pool is on a Prefect server. Name yours with PREFECT_API_URL.")
    check_api(api)
    with get_client(sync_client=True) as client:
        pools = [each.name for each in client.read_work_pools() if each.type == "process"]
        if pool not in pools:
            create = f"Create it with `prefect work-pool create {pool} --type process`."
            hint = suggest(pool, pools, otherwise=create) if pools else create
            raise InputError(f"There is no process work pool {pool}. {hint}")
        # Else a worker starts each run in an empty folder, where no relative path leads anywhere.
        place = {"working_dir": str(Path.cwd())} if folders.own else {}
        defined = deployments(folders)
        for deployment in defined.values():
            deployment.job_variables = {"env": QUIET, **place}
            deployment.apply(work_pool_name=pool)
        apply_schedules(client, folders, defined)
        return active_schedules(client, defined)
