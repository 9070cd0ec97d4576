"""What has happened to one model name: its runs, its champions' scores, and the version that is held."""

import functools
import itertools
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from mlflow import MlflowClient
from pydantic import BaseModel, ValidationError

from trainshed.gate.records import Health
from trainshed.tracking.client import all_pages
from trainshed.tracking.outcomes import RECORD_TAG, Outcome, outcome_of_verdict
from trainshed.tracking.registry import Registry
from trainshed.tracking.versions import Version

FLOW_RUNS = "tags.`trainshed.format` != '' and tags.`mlflow.parentRunId` IS NULL"
PAGE_SIZE = 50
UNFINISHED = {"FAILED": "failed", "KILLED": "killed", "RUNNING": "running"}


class PastRun(Outcome):
    started: datetime
    recipe: str
    error: str | None = None
    mlflow_run_id: str | None = None
    prefect_flow_run_id: str | None = None


class ChampionScore(BaseModel):
    time: datetime
    version: int
    metric: str
    score: float
    examples: int  # 0 where that is unknown.
    event: str  # "promoted", "promoted by hand", "scored" or "degraded".


class History:
    def __init__(self, registry: Registry) -> None:
        self.name, self._client = registry.name, registry.client
        self.versions = {version.number: version for version in registry.versions()}
        # A name whose runs have all failed is not registered, and has no aliases to ask for.
        self.champion = self.versions.get(registry.champion() or 0) if self.versions else None

    def runs(self, limit: int, condition: str = "") -> list[PastRun]:
        """Return the latest first, from every recipe."""
        named = f"params.`register.name` = '{self.name}'"
        found = _flow_runs(self._client, " and ".join(filter(None, [named, condition])))
        return [self._read(run) for run in itertools.islice(found, limit)]

    def champion_scores(self) -> list[ChampionScore]:
        """Return each version's scores from while it was the champion, oldest first."""
        scores = []
        for version in self.versions.values():
            own = version.judgement.health if version.judgement else None
            healths = [each for each in version.score_history if each.score is not None]
            events = [(each.time, each, _event(each, own)) for each in healths if each != own or version.won]
            if version.promoted_by_hand and healths:
                moment = _promoted_by_hand_at(version)
                known = [each for each in healths if each.time <= moment] or healths[:1]
                events.append((moment, known[-1], "promoted by hand"))
            for moment, health, event in events:
                figures = health.model_dump(include={"metric", "score", "examples"})
                scores.append(ChampionScore(time=moment, version=version.number, event=event, **figures))
        return sorted(scores, key=lambda score: score.time)

    def is_degraded(self) -> bool:
        return bool(self.champion and (last := self.champion.last_health) and last.degraded)

    def reasons_held(self, number: int) -> list[str]:
        """Return why a version is held, unless a person has chosen a champion since."""
        judgement = self.versions[number].judgement if number in self.versions else None
        if judgement is None or judgement.champion != (self.champion and self.champion.number):
            return []
        choices = [_promoted_by_hand_at(each) for each in self.versions.values() if each.promoted_by_hand]
        return [] if any(moment > judgement.health.time for moment in choices) else judgement.held

    def waiting_version(self) -> int | None:
        """Return the held version that the last run arrived at. After a mend, that is another version."""
        arrived = [run.version for run in self.runs(1, "tags.model != ''")]
        number = arrived[0] if arrived else max(self.versions, default=None)
        return number if number and self.reasons_held(number) else None

    def _read(self, run: Any) -> PastRun:
        tags = run.data.tags
        try:
            outcome = Outcome.model_validate_json(tags.get(RECORD_TAG, ""))
        except ValidationError:
            outcome = self._infer_outcome(run)
        return PastRun(
            **dict(outcome),
            started=datetime.fromtimestamp(run.info.start_time / 1000, UTC),
            recipe=tags.get("mlflow.source.name", ""),
            error=tags.get("error"),
            mlflow_run_id=run.info.run_id,
            prefect_flow_run_id=tags.get("prefect.flow_run_id"),
        )

    def _infer_outcome(self, run: Any) -> Outcome:
        """For a run that has recorded none: it is still running, was killed, or is from 0.1.0."""
        tags = run.data.tags
        ran = [key.removeprefix("task.") for key in tags if key.startswith("task.") and tags[key] == "ran"]
        number = int(tags["model"].rpartition("/")[2]) if "model" in tags else None
        version = self.versions.get(number or 0)
        if run.info.status in UNFINISHED:
            outcome = UNFINISHED[run.info.status]
        elif version and version.run_id == run.info.run_id:
            outcome = outcome_of_verdict(version.verdict or "", is_held=False)
        else:
            outcome = "no new version" if ran else "nothing to do"
        return Outcome(outcome=outcome, version=number, reasons=dict.fromkeys(ran, ""))


def names_of_unfinished_runs(client: MlflowClient) -> set[str]:
    """Return the model names of failed, killed and running runs, which may have no version yet."""
    runs = _flow_runs(client, "params.`register.name` != '' and attributes.status != 'FINISHED'")
    return {run.data.params["register.name"] for run in runs}


def _flow_runs(client: MlflowClient, condition: str) -> Iterator[Any]:
    experiments = [each.experiment_id for each in all_pages(client.search_experiments)]
    search = functools.partial(client.search_runs, experiments, max_results=PAGE_SIZE)
    return all_pages(search, f"{FLOW_RUNS} and {condition}")


def _event(health: Health, own: Health | None) -> str:
    # A score that a version was judged on has no reference. An older one is kept only if it won.
    if own and health.reference is None and health.time <= own.time:
        return "promoted"
    return "degraded" if health.degraded else "scored"


def _promoted_by_hand_at(version: Version) -> datetime:
    # The tag has whole seconds, and a person acts after the run that ended in the same one.
    return datetime.fromisoformat(str(version.promoted_by_hand)).replace(microsecond=999_999)
