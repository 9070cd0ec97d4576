"""Reads from Prefect what `trainshed status` shows: each schedule's next run, and deployments' failed runs.

It asks a server that is already running, or else reads the home's database. It starts nothing.
"""

import json
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.schedules import SCHEDULE_TYPES
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import PrefectException
from prefect.settings import (
    PREFECT_API_REQUEST_TIMEOUT,
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    get_current_settings,
    temporary_settings,
)
from pydantic import BaseModel, TypeAdapter

from trainshed.addresses import running_services
from trainshed.config.composition import model_name
from trainshed.credentials import redact, without_login
from trainshed.deployments.queries import stored_deployments
from trainshed.deployments.schedule_files import next_time
from trainshed.deployments.schedules import schedule_name
from trainshed.deployments.servers import prefect_home
from trainshed.runtime.secrets import IN_A_BLOCK
from trainshed.tracking.history import PastRun

TIMEOUT_SECONDS = 3
MAX_FAILURES = 20
ONLY_OURS = "JOIN flow f ON f.id = d.flow_id WHERE d.entrypoint LIKE 'trainshed.%'"
SCHEDULES_QUERY = f"""
SELECT f.name, d.parameters, s.parameters, s.slug, s.schedule FROM deployment_schedule s
JOIN deployment d ON d.id = s.deployment_id {ONLY_OURS} AND s.active AND NOT d.paused"""
FAILURES_QUERY = f"""
SELECT f.name, r.parameters, r.id, s.timestamp, s.message FROM flow_run r
JOIN flow_run_state s ON s.id = r.state_id JOIN deployment d ON d.id = r.deployment_id {ONLY_OURS}
AND r.state_type IN ('FAILED', 'CRASHED') ORDER BY r.expected_start_time DESC LIMIT {MAX_FAILURES}"""


class NextRun(BaseModel):
    """The next run of one schedule."""

    time: datetime
    recipe: str
    schedule: str
    is_served: bool  # Whether a runner or a pool's worker is there to start it.


@dataclass
class Timeline:
    """The next runs and the failed runs, by the name of the model."""

    next_runs: dict[str, list[NextRun]] = field(default_factory=dict)
    failures: dict[str, list[PastRun]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    _names: dict[str, str | None] = field(default_factory=dict)

    def add_schedule(
        self, flow: str, parameters: dict[str, Any], slug: str | None, when: SCHEDULE_TYPES, is_served: bool
    ) -> None:
        recipe = f"{flow}/{parameters.get('recipe')}"
        if (moment := next_time(when)) and (name := self._model_name(recipe, parameters)):
            run = NextRun(time=moment, recipe=recipe, schedule=schedule_name(slug), is_served=is_served)
            self.next_runs.setdefault(name, []).append(run)

    def add_failure(
        self, flow: str, parameters: dict[str, Any], run_id: str, moment: datetime, message: str | None
    ) -> None:
        recipe = f"{flow}/{parameters.get('recipe')}"
        error = redact(message or "").removeprefix("Flow run encountered an exception: ")
        if name := self._model_name(recipe, parameters):
            run = PastRun(
                outcome="failed", started=moment, recipe=recipe, error=error, prefect_flow_run_id=run_id
            )
            self.failures.setdefault(name, []).append(run)

    def _model_name(self, recipe: str, parameters: dict[str, Any]) -> str | None:
        if (key := repr([recipe, parameters])) not in self._names:  # Hydra is slow, and runs repeat.
            given = parameters.get("overrides")
            overrides = [str(each) for each in given] if isinstance(given, list) else []
            overrides = [each for each in overrides if not IN_A_BLOCK.fullmatch(each)]
            self._names[key] = model_name(recipe, overrides, parameters.get("config_dir"))
        return self._names[key]


def read_timeline() -> Timeline:
    """Return the timeline. Prefect's failures never raise: what could not be read is among the warnings."""
    warnings: list[str] = []
    services = running_services()
    servers = [get_current_settings().api.url, services.prefect_api if services else None]
    for api in dict.fromkeys(filter(None, servers)):
        with (
            suppress(httpx.HTTPError, httpx.InvalidURL, PrefectException, RuntimeError, ValueError),
            temporary_settings({PREFECT_API_URL: api}),
            temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0, PREFECT_API_REQUEST_TIMEOUT: TIMEOUT_SECONDS}),
            get_client(sync_client=True) as client,
        ):
            return _from_server(client, Timeline(warnings=warnings))
        warnings.append(
            f"Prefect at {without_login(api)} could not be read, so its schedules may be missing."
        )
    try:
        return _from_database(Timeline(warnings=warnings))
    except (sqlite3.Error, ValueError) as error:
        return Timeline(warnings=[*warnings, f"The home's schedules could not be read: {error}"])


def _from_server(client: SyncPrefectClient, timeline: Timeline) -> Timeline:
    flows = {}
    for recipe, deployment in stored_deployments(client).items():
        flow = flows[deployment.id] = recipe.partition("/")[0]
        for each in deployment.schedules:
            if each.active and not deployment.paused:
                parameters = deployment.parameters | each.parameters
                timeline.add_schedule(
                    flow, parameters, each.slug, each.schedule, deployment.status == "READY"
                )
    failed = FlowRunFilter.model_validate(
        {"deployment_id": {"any_": list(flows)}, "state": {"type": {"any_": ["FAILED", "CRASHED"]}}}
    )
    order = FlowRunSort.EXPECTED_START_TIME_DESC
    for run in client.read_flow_runs(flow_run_filter=failed, sort=order, limit=MAX_FAILURES):
        if run.state and run.deployment_id in flows:
            flow = flows[run.deployment_id]
            timeline.add_failure(flow, run.parameters, str(run.id), run.state.timestamp, run.state.message)
    return timeline


def _from_database(timeline: Timeline) -> Timeline:
    if not (file := prefect_home() / "prefect.db").exists():
        return timeline
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
        schedules, failures = (
            database.execute(query).fetchall() for query in (SCHEDULES_QUERY, FAILURES_QUERY)
        )
    for flow, defaults, own, slug, stored in schedules:
        when: SCHEDULE_TYPES = TypeAdapter(SCHEDULE_TYPES).validate_json(stored)
        timeline.add_schedule(
            flow, json.loads(defaults) | (json.loads(own) or {}), slug, when, is_served=False
        )
    for flow, parameters, run_id, moment, message in failures:
        ended = datetime.fromisoformat(moment).replace(tzinfo=UTC)
        timeline.add_failure(flow, json.loads(parameters), run_id, ended, message)
    return timeline
