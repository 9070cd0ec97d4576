"""The deployment of each recipe, the same under `trainshed up` and on a work pool."""

from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from trainshed.artifacts import markdown_text
from trainshed.config.folders import ConfigFolders, describe_recipe
from trainshed.deployments import entrypoints


def deployments(folders: ConfigFolders) -> dict[str, RunnerDeployment]:
    """Without schedules: Prefect would replace those that it has with any list that it is given."""
    defined = {}
    for recipe, file in folders.recipes().items():
        flow, name = recipe.split("/")
        deployment = defined[recipe] = RunnerDeployment.from_flow(
            getattr(entrypoints, flow),
            name,
            description=markdown_text(describe_recipe(file)),
            # Parameters of their own, because `-p overrides=...` replaces that list whole.
            parameters={"recipe": name, "config_dir": folders.own and str(folders.own)},
            concurrency_limit=1,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        deployment.entrypoint = f"{entrypoints.__name__}.{flow}"  # Not the module that holds the function.
        deployment.model_fields_set.discard("schedules")
    return defined
