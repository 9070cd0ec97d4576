"""Gathers what `trainshed status` shows. `--json` prints these records, so never remove a field."""

import shlex

from pydantic import BaseModel

from trainshed.deployments.timeline import NextRun, Timeline, read_timeline
from trainshed.errors import InputError, suggest
from trainshed.gate.names import fits_in_a_uri, normalize_name
from trainshed.gate.records import Health
from trainshed.tracking.client import all_pages, open_client
from trainshed.tracking.history import ChampionScore, History, PastRun, names_of_unfinished_runs
from trainshed.tracking.registry import Registry
from trainshed.tracking.run import end_killed_runs

MAX_RUNS = 10


class ChampionStatus(BaseModel):
    version: int
    health: Health | None  # The champion's latest score.


class Hold(BaseModel):
    """A version that the gate held for a person to decide on, and the command that accepts it."""

    version: int
    reasons: list[str]
    command: str


class ModelStatus(BaseModel):
    name: str
    champion: ChampionStatus | None
    held: Hold | None
    next_run: NextRun | None
    runs: list[PastRun]
    scores: list[ChampionScore]


class Status(BaseModel):
    models: list[ModelStatus]
    warnings: list[str]


def read_status(name: str | None) -> Status:
    """Return the status of the named model, or of all models, from MLflow and Prefect."""
    client = open_client()
    end_killed_runs(client)  # Else a killed run would show as running until the next run began.
    timeline = read_timeline()
    registered = {model.name for model in all_pages(client.search_registered_models)}
    found = {*registered, *names_of_unfinished_runs(client), *timeline.next_runs, *timeline.failures}
    names = sorted(filter(fits_in_a_uri, found))
    if name is not None and name not in names and (name := normalize_name(name)) not in names:
        hint = suggest(name, names) if names else "Start with: trainshed run train/digits"
        raise InputError(f"There is no model {name}. {hint}")
    chosen = [name] if name else names
    models = [_model_status(History(Registry(client, each)), timeline) for each in chosen]
    return Status(models=models, warnings=timeline.warnings)


def _model_status(history: History, timeline: Timeline) -> ModelStatus:
    name, runs, champion, held = history.name, history.runs(MAX_RUNS), None, None
    # A run with a bad config fails before it reaches MLflow.
    tracked = {run.prefect_flow_run_id for run in runs}
    runs += [run for run in timeline.failures.get(name, []) if run.prefect_flow_run_id not in tracked]
    if version := history.champion:
        champion = ChampionStatus(version=version.number, health=version.last_health)
    if number := history.waiting_version():
        command = shlex.join(["trainshed", "promote", name, str(number)])
        held = Hold(version=number, reasons=history.reasons_held(number), command=command)
    return ModelStatus(
        name=name,
        champion=champion,
        held=held,
        next_run=min(timeline.next_runs.get(name, []), key=lambda run: run.time, default=None),
        runs=sorted(runs, key=lambda run: run.started, reverse=True)[:MAX_RUNS],
        scores=history.champion_scores(),
    )
