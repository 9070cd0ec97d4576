"""Syncs the schedules on Prefect's server with the files. Those added in Prefect are left alone."""

import re
from collections.abc import Collection
from pathlib import Path

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.responses import DeploymentResponse

from trainshed.config.folders import ConfigFolders
from trainshed.deployments.backlog import keep_one_for_each_schedule, mark_as_waiting
from trainshed.deployments.queries import stored_deployments
from trainshed.deployments.schedule_files import Schedule, describe_timetable, next_time, read_schedules
from trainshed.runtime.secrets import overrides_to_store

# This ends the slug of an inactive schedule, so a change of `active` in the file makes a new schedule.
# Until then a pause or a resume in Prefect holds, with no other state to keep.
OFF_SUFFIX = " (off in the file)"
SLUG_OF_A_FILE = re.compile(rf".+\.yaml({re.escape(OFF_SUFFIX)})?")


def apply_schedules(client: SyncPrefectClient, folders: ConfigFolders, recipes: Collection[str]) -> None:
    """Sync these recipes' deployments, and those whose recipe has gone from the user's folder."""
    schedules, existing = read_schedules(folders), folders.recipes()
    config_dir = folders.own and str(folders.own)
    for recipe, deployment in stored_deployments(client).items():
        is_gone = recipe not in existing and deployment.parameters.get("config_dir") == config_dir
        if recipe in recipes or is_gone:
            wanted = [_stored_form(*each) for each in schedules.items() if each[1].recipe == recipe]
            if wanted or deployment.schedules:
                _apply(client, deployment, {str(each.slug): each for each in wanted})


def active_schedules(client: SyncPrefectClient, recipes: Collection[str]) -> list[tuple[str, ...]]:
    """Return a row to print for each active schedule, whether it is from a file or was added in Prefect."""
    rows = []
    for recipe, deployment in sorted(stored_deployments(client).items()):
        if recipe not in recipes or deployment.paused:
            continue
        for each in deployment.schedules:
            if each.active and (moment := next_time(each.schedule)):
                when = f"next {moment:%a %Y-%m-%d %H:%M} {moment.tzinfo}"
                rows.append((schedule_name(each.slug), recipe, describe_timetable(each.schedule), when))
    return sorted(rows)


def schedule_name(slug: str | None) -> str:
    return (slug or "(added in Prefect)").removesuffix(OFF_SUFFIX)


def _stored_form(file: Path, schedule: Schedule) -> DeploymentScheduleCreate:
    return DeploymentScheduleCreate(
        slug=file.name + ("" if schedule.active else OFF_SUFFIX),
        schedule=schedule.timetable,
        active=schedule.active,
        parameters={"overrides": overrides_to_store(schedule.overrides)},
    )


def _apply(
    client: SyncPrefectClient, deployment: DeploymentResponse, wanted: dict[str, DeploymentScheduleCreate]
) -> None:
    stored = {each.slug: each for each in deployment.schedules if SLUG_OF_A_FILE.fullmatch(each.slug or "")}
    for slug, each in wanted.items():
        if slug in stored:  # It is updated in place, since its id ties it to the missed runs.
            client.update_deployment_schedule(
                deployment.id, stored[slug].id, schedule=each.schedule, parameters=each.parameters
            )
        else:
            client.create_deployment_schedules(deployment.id, [each])

    removed = {each.id for slug, each in stored.items() if slug not in wanted}
    remaining = [each for each in client.read_deployment_schedules(deployment.id) if each.id not in removed]
    for run, schedule in keep_one_for_each_schedule(client, deployment.id, remaining):
        # The run was planned before the files were read, so its parameters may be stale.
        client.update_flow_run(run.id, parameters=deployment.parameters | schedule.parameters)
        if removed:  # With a schedule, Prefect deletes the missed runs of all the others, unless they wait.
            mark_as_waiting(client, run)
    for schedule_id in removed:
        client.delete_deployment_schedule(deployment.id, schedule_id)

    # Each change has deleted the planned runs. Without them, a stop now would leave nothing to catch up.
    if not deployment.paused and any(each.active for each in remaining):
        client.request("POST", "/deployments/{id}/schedule", path_params={"id": deployment.id})
