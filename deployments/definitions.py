"""Defines each recipe's deployment, the same under `trainshed up` and on a work pool."""

from pathlib import Path

from prefect.client.orchestration import get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from trainshed.config.folders import ConfigFolders, describe_recipe
from trainshed.deployments import entrypoints
from trainshed.deployments.connection import check_api
from trainshed.deployments.schedules import active_schedules, apply_schedules
from trainshed.deployments.servers import QUIET_ENVIRONMENT
from trainshed.errors import InputError, suggest
from trainshed.formatting import markdown_text


def deployments(folders: ConfigFolders) -> dict[str, RunnerDeployment]:
    """Return each recipe's deployment, without schedules: Prefect would replace the stored ones with them."""
    defined = {}
    for recipe, file in folders.recipes().items():
        flow, name = recipe.split("/")
        deployment = defined[recipe] = RunnerDeployment.from_flow(
            getattr(entrypoints, flow),
            name,
            description=markdown_text(describe_recipe(file)),
            # These are separate parameters, because `-p overrides=...` replaces that list whole.
            parameters={"recipe": name, "config_dir": folders.own and str(folders.own)},
            concurrency_limit=1,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        deployment.entrypoint = f"{entrypoints.__name__}.{flow}"  # Not the module that holds the function.
        deployment.model_fields_set.discard("schedules")
    return defined


def deploy_to_pool(pool: str, folders: ConfigFolders) -> list[tuple[str, ...]]:
    """Deploy every recipe and schedule to a process work pool. Return a row for each active schedule."""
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
        working_dir = {"working_dir": str(Path.cwd())} if folders.own else {}
        defined = deployments(folders)
        for deployment in defined.values():
            deployment.job_variables = {"env": QUIET_ENVIRONMENT, **working_dir}
            deployment.apply(work_pool_name=pool)
        apply_schedules(client, folders, defined)
        return active_schedules(client, defined)
