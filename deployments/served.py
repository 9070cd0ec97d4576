"""One deployment for each recipe, and the process that runs them: `python -m ... [CONFIG_DIR]`."""

import sys

from prefect import serve
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from trainshed.config.folders import ConfigFolders, describe_recipe
from trainshed.flows.catalog import FLOWS

POLL_SECONDS = 2


def deployments(folders: ConfigFolders) -> list[RunnerDeployment]:
    served = []
    for recipe, file in folders.recipes().items():
        flow, name = recipe.split("/")
        deployment = RunnerDeployment.from_flow(
            FLOWS[flow],
            name,
            description=describe_recipe(file),
            # Parameters of their own, because `-p overrides=...` replaces that list whole.
            parameters={"recipe": name, "config_dir": folders.own and str(folders.own)},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        served.append(deployment)
    return served


if __name__ == "__main__":
    serve(
        *deployments(ConfigFolders.including(next(iter(sys.argv[1:]), None))),
        pause_on_shutdown=False,
        query_seconds=POLL_SECONDS,
    )
